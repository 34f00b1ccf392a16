"""What a command offers clients, and what the plan foretells of a change to it."""

import shlex

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._serving import options
from ansible_collections.bi100.fleet.plugins.module_utils._steps import foretelling

VLLM = "python -m vllm.entrypoints.openai.api_server --model /m"
SGLANG = "python -m sglang.launch_server --model-path /m"
TOOLS = "--enable-auto-tool-choice --tool-call-parser hermes"


def read(command):
    return options.of_command(shlex.split(command))


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (VLLM, ["/m"]),
        (f"{VLLM} --served_model_name a b --port 1", ["a", "b"]),
        (f"{VLLM} --served-model-name a --served-model-name=b", ["b"]),
        (f"""{VLLM} --lora-modules x=/x '{{"name": "y", "path": "/y=1"}}'""", ["/m", "x", "y"]),
        ("vllm serve /m --port 1", ["/m"]),
        ("sh -c 'vllm serve /m --served-model-name a'", ["a"]),
        (SGLANG, ["/m"]),
    ],
)
def test_the_names_of_a_command(command, names):
    assert read(command).names == names


@pytest.mark.parametrize("command", ["./serve.sh --model /m", f"{VLLM} --config c.yaml", "sh -c 'vllm serve $MODEL'"])
def test_nothing_is_guessed_where_the_words_do_not_tell(command):
    assert read(command) is None


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (f"{VLLM} --served-model-name a b", f"{VLLM} --served-model-name b a c", []),
        (f"{VLLM} --served-model-name a b", f"{VLLM} --served-model-name a", ["model_names"]),
        (VLLM, f"{VLLM} --model /other", ["model_names"]),
        (VLLM, f"{VLLM} --model /other --served-model-name /m", []),
        (f"{VLLM} --lora-modules x=/x", VLLM, ["model_names"]),
        (f"{VLLM} {TOOLS}", f"{VLLM} --tool-call-parser hermes", ["tool_parser"]),
        (f"{VLLM} {TOOLS}", f"{VLLM} {TOOLS} --tool-call-parser mistral", []),
        (f"{VLLM} {TOOLS}", f"{SGLANG} --tool-call-parser qwen", []),
        (f"{VLLM} --tool-call-parser hermes", VLLM, []),
        (f"{SGLANG} --tool-call-parser qwen --reasoning-parser qwen3", SGLANG, ["tool_parser", "reasoning_parser"]),
    ],
)
def test_what_clients_would_lose(old, new, lost):
    assert [loss.name for loss in foretelling.losses(read(old), read(new), None)] == lost


@pytest.mark.parametrize(
    ("old", "listed", "lost"),
    [
        (None, ["a"], True),
        (None, None, False),
        (VLLM, ["/m", "loaded by a client"], False),
        (f"{VLLM} --served-model-name a", ["/m"], False),
    ],
)
def test_the_server_that_runs_says_which_names_it_really_has(old, listed, lost):
    assert bool(list(foretelling.losses(old and read(old), read(VLLM), listed))) == lost


@pytest.mark.parametrize(
    ("old", "new", "less"),
    [
        ("--max-model-len 2048", "--max-model-len 1024", {"LENGTH", "CACHE"}),
        ("--max-num-seqs 8", "--max-num-seqs 1", {"BATCH"}),
        ("--max-num-seqs 1", "--max-num-seqs 8", {"CACHE"}),
        ("--gpu-memory-utilization 0.9", "--gpu-memory-utilization 0.95", set()),
        ("--gpu-memory-utilization 0.9", "--gpu-memory-utilization 0.90", set()),
        ("", "--num-gpu-blocks-override 130", {"CACHE"}),
        ("--enable-prefix-caching", "", {"REUSE"}),
        ("", "--enable-prefix-caching", set()),
        ("", "--no-enable-prefix-caching", {"REUSE"}),
        ("", "--max-logprobs 2", set()),
    ],
)
def test_only_a_flag_that_may_leave_less_room_asks_for_less(old, new, less):
    old, new = read(f"{VLLM} {old}"), read(f"{VLLM} {new}")
    assert {room.name for room in options.Room if list(options.less_room(room, old, new))} == less
    assert len(list(foretelling.capacity_notes(old, new))) == len(less)
