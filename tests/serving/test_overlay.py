"""A made-up team's deployment, from its script to a release and back, on a server that the script patched by hand.

Each fixture asks for the one before it, and the tests read what they recorded.
"""

import json
import shutil

import pytest

from lab import models, system
from lab.fleet import CHUNK_TOKENS, SHAPES, Lab
from tests.support.fleet import QUICK, configure
from tests.support.playbook import ROOT, play
from tests.support.toy import wheel

COMMAND = """python3 -m vllm.entrypoints.openai.api_server --model /model --served-model-name llm
    --max-model-len 100000 --max-num-batched-tokens 8192 --max-num-seqs 8 --enable-chunked-prefill
    --enable-auto-tool-choice --tool-call-parser ember --reasoning-parser ember"""
CALL = '{"name": "add", "parameters": {"a": 1}}'


def ember(folder):
    shutil.copytree(models.tiny(SHAPES["cpu"]), folder)
    config = json.loads((folder / "config.json").read_text())
    config.update(model_type="ember", architectures=["EmberForCausalLM"])
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def run_by_hand(script, node):
    """Run the script with the node's /usr/local in the place of this machine's."""
    as_on_the_node = ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" /usr/local && exec "$2"', "sh"]
    system.run(*as_on_the_node, node.folder / "usr/local", script)


def forced_chat(node, text, **more):
    """Return the message of a chat whose answer is made to be `text`."""
    body = {"model": "llm", "messages": [{"role": "user", "content": "Hi"}], "guided_choice": [text], **more}
    status, answer = node.request("/v1/chat/completions", body)
    assert status == 200, answer
    return json.loads(answer)["choices"][0]["message"]


def outcomes(report):
    return {finding["name"]: finding["outcome"] for finding in report["gate"]}


def packages(node):
    files = (path for name in ("vllm", "transformers", "ember_tools") for path in (node.site / name).rglob("*.py"))
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """node1 serves the script's first commit. node2 is as the vendor ships it, and has no server."""
    if reason := system.lacking("unshare", root=True):
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("overlay")
    ops = shutil.copytree(ROOT / "tests/support/overlay", folder / "ops")
    with Lab(folder / "lab").up(nodes=2, start=False, model=ember(folder / "model"), command=COMMAND.split()) as lab:
        run_by_hand(ops / "patch_ops.sh", lab["node1"])
        lab["node1"].start()
        configure(lab, **QUICK, bi100_patch_dirs=[str(folder / "patches")])
        yield lab


@pytest.fixture(scope="module")
def as_found(lab):
    return packages(lab["node1"])


@pytest.fixture(scope="module")
def captured(lab, as_found):
    """The patches of the next commit, which brings a wheel."""
    ops = lab.folder.parent / "ops"
    (ops / "wheels").mkdir()
    wheel(ops / "wheels", "1.0", {"ember_tools/__init__.py": b""}, "ember_tools")
    play("capture", lab.inventory, "--limit=node2", bi100_capture_script=ops / "patch_ops.sh").passed()
    return {path.name for path in (lab.folder.parent / "patches").iterdir()}


@pytest.fixture(scope="module")
def rolled(lab, captured):
    node = lab["node1"]
    report = play("site", lab.inventory, "--limit=node1").passed().nodes["node1"]
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    messages = forced_chat(node, "<think>hm</think>yes"), forced_chat(node, CALL, tools=tools)
    releases = json.loads((node.folder / "state/servers/node1/releases.json").read_text())
    return {
        "report": report,
        "messages": messages,
        "has_wheel": (node.site / "ember_tools").is_dir(),
        "old_answers": releases["zero"]["smoke"]["baseline"]["answers"],
        "new_answers": releases["good"][-1]["smoke"]["baseline"]["answers"],
    }


@pytest.fixture(scope="module")
def rolled_back(lab, rolled):
    return play("rollback", lab.inventory, "--limit=node1", bi100_rollback_to=0).passed().nodes["node1"]


def test_a_script_with_fixed_paths_becomes_patches_and_a_wheel(captured):
    patches = {"patch_ops_vllm", "patch_ops_transformers", "ember_tools-1.0-py3-none-any.whl"}
    assert captured == {*patches, "patch_ops.captured"}


def test_the_release_serves_with_the_teams_parsers(rolled):
    thought, call = rolled["messages"]
    assert rolled["report"]["outcome"] == "upgraded" and rolled["has_wheel"]
    assert (thought["reasoning_content"], thought["content"]) == ("hm", "yes")
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1}'}


def test_the_first_rollout_compares_long_prompts(rolled):
    compared = rolled["old_answers"].keys() & rolled["new_answers"].keys()
    assert {"the chat", "the prompt of 200 tokens"} <= compared  # which takes four chunks
    assert outcomes(rolled["report"])["baseline"] == "passed"


def test_the_files_as_they_were_found_return_and_are_asked(lab, as_found, rolled_back):
    assert packages(lab["node1"]) == as_found
    assert outcomes(rolled_back)["completions"] == outcomes(rolled_back)["as_before"] == "passed"
    assert rolled_back["smoke"]["prompt_tokens"] > CHUNK_TOKENS["cpu"]
