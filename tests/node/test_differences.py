"""How a plan and a history tell two launches apart."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import redact
from ansible_collections.bi100.fleet.plugins.module_utils._serving import differences
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch, without_key

API = "python3 -m vllm.entrypoints.openai.api_server"
MASK = redact.MASK


def between(old, new, **envs):
    launches = (Launch(command=text.split(), env=envs.get(side, {})) for side, text in (("was", old), ("now", new)))
    return [tuple(each.values()) for each in differences.between(*launches)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (f"{API} --max-num-seqs 8", f"{API} --max_num_seqs=8", []),
        (f"{API} --max-num-seqs 8", f"{API} --max-num-seqs 8 --max-num-seqs 4", [("--max-num-seqs", "8", "4")]),
        (f"{API} -tp 4 --port 1", f"{API} -tp 2 --port 1", [("-tp", "4", "2")]),
        ("vllm serve /m -tp 4", "vllm serve /n -tp 4", [("program", "vllm serve /m", "vllm serve /n")]),
        ("vllm serve /m -tp 4", "vllm serve /m -tp 2", [("-tp", "4", "2")]),
        (f"{API} --a --b 1", f"{API} --c", [("--a", True, None), ("--b", "1", None), ("--c", None, True)]),
        (f"{API} --seed -1", f"{API} --seed -2", [("--seed", "-1", "-2")]),
        (f"{API} --names a b", f"{API} --names a c", [("--names", "a b", "a c")]),
        (f"{API} --mw a --mw z", f"{API} --mw b --mw z", [("command", f"{API} --mw a --mw z", f"{API} --mw b --mw z")]),
        (f"{API} --hf-token ab", f"{API} --hf-token cd", [("--hf-token", MASK, MASK)]),
    ],
)
def test_flags(old, new, expected):
    assert between(old, new) == expected


def test_variables_are_masked_and_a_logins_own_are_left_out():
    was = {"SSH_TTY": "/dev/pts/1", "SHLVL": "1", "HF_TOKEN": "x", "A": "1", "https_proxy": "http://u:hunter2@p"}
    found = between(API, API, was=was, now={"HF_TOKEN": "y", "B": ""})
    assert found == [
        ("HF_TOKEN", MASK, MASK),
        ("A", "1", None),
        ("https_proxy", f"http://u:{MASK}@p", None),
        ("B", None, ""),
    ]


def test_any_json_is_masked():
    pod = {"env": [{"name": "HF_TOKEN", "value": "ab"}], "args": ["--api-key", "cd", "x-long-one"], "DB_PASS": 12}
    assert not {"ab", "cd", "x-long-one", ": 12}"} & set(json.dumps(redact.deep(pod, ["long-one"])).split('"'))


@pytest.mark.parametrize(
    ("given", "left", "secrets"),
    [
        ("/m --api-key key-1 key-2 -tp 2", "/m --api-key key-1 key-2 -tp 2", ["key-1", "key-2"]),
        ("/m --api-key key-1 -tp 2", "/m -tp 2", ["key-1"]),
        ("--api-key key-1 /m", "/m", ["key-1"]),
    ],
)
def test_several_api_keys_stay_in_the_command_and_are_all_secret(given, left, secrets):
    found = without_key(["vllm", "serve", *given.split()], {})
    assert (found["command"][2:], redact.secrets_in(found["env"], found["command"])) == (left.split(), secrets)
