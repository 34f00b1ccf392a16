"""The lab serves what `transformers` computes, fails as the vendor's build fails, and leaves nothing behind."""

import http.client
import json
import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from lab import models, processes
from lab.cache import ROOT
from lab.fleet import SHAPES, Lab
from tests.support.answers import reference

PROMPT = [3 + (7 * index * index + index) % 90 for index in range(150)]  # three chunks


def enable_triton(node):
    (node.site / "vllm/triton_utils/importing.py").write_text("HAS_TRITON = True\n")


def served(node, prompt):
    return node.complete(prompt)["logprobs"]["token_logprobs"]


@pytest.fixture
def run(tmp_path):
    """Runs a command of the checkout against a lab of this test's own."""
    environment = {**os.environ, "BI100_LAB": str(tmp_path / "lab")}
    yield lambda *command: subprocess.run(
        command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    Lab(tmp_path / "lab").down()


def test_the_tiny_model_depends_on_distant_context():
    model = models.tiny(SHAPES["cpu"])
    other_first_block = [5] * 16 + PROMPT[16:]
    assert reference(model, other_first_block) != pytest.approx(reference(model, PROMPT), abs=0.1)


def test_one_rank_matches_transformers_and_miscounts_a_stream(tmp_path):
    with Lab(tmp_path).up(nodes=1, start=False) as lab:
        node = lab["node1"]
        enable_triton(node)
        lab.start()
        assert served(node, PROMPT) == pytest.approx(reference(models.tiny(SHAPES["cpu"]), PROMPT), abs=1e-3)
        assert node.streamed_usage([5] * 300, 4)["completion_tokens"] == 1204
    assert not node.pids()


def test_two_ranks_listen_on_loopback_and_hang_on_a_second_chunk(tmp_path):
    with Lab(tmp_path).up(nodes=1, start=False, tp=2) as lab:
        node = lab["node1"]
        enable_triton(node)
        lab.start()
        assert served(node, PROMPT[:60]) == pytest.approx(reference(models.tiny(SHAPES["cpu"]), PROMPT[:60]), abs=1e-3)
        sockets = [socket for pid in node.pids() for socket in psutil.Process(pid).net_connections()]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}

        with closing(http.client.HTTPConnection("127.0.0.1", node.port)) as unanswered:
            body = json.dumps({"model": "llm", "prompt": PROMPT[::-1]})
            unanswered.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            fault = "TypeError: 'NoneType' object is not iterable"
            processes.wait_until(lambda: fault in node.log.read_text(), "rank 1 to raise", 300)
            assert "in _apply_logits_processors" in node.log.read_text()
            assert node.healthy()
    assert not node.pids()


def test_a_model_from_hugging_face_matches_transformers(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with Lab(tmp_path).up(
        nodes=1, model=name, cache_flags=(), flags=["--max-num-batched-tokens", "64", "--max-model-len", "64"]
    ) as lab:
        prompt = [504, 3575, 282, 4649, 314]
        assert served(lab["node1"], prompt) == pytest.approx(reference(models.fetch(name), prompt), abs=1e-3)


def test_up_exec_and_down(run, tmp_path):
    assert run("scripts/lab", "up", "--nodes", "1").returncode == 0
    node = Lab(tmp_path / "lab")["node1"]
    pids = node.pids()
    assert run("scripts/lab", "up").returncode == 0
    assert node.pids() == pids
    assert "scripts/lab down" in run("scripts/lab", "up", "--tp", "2").stderr
    assert "has no --tree" in run("scripts/lab", "up", "--tree", node.site).stderr
    assert f"{tmp_path} is not vLLM 0.6.3" in run("scripts/lab", "up", "--tree", tmp_path).stderr

    inventory = json.loads(run(sys.executable, "-m", "ansible", "inventory", "--list").stdout)
    assert inventory["inference"]["hosts"] == ["node1"]
    version = "from importlib.metadata import version; print(version('vllm'))"
    assert run("scripts/lab", "exec", "node1", "--", "python", "-c", version).stdout == "0.6.3+corex.3.2.3\n"
    assert "it has node1" in run("scripts/lab", "exec", "node9", "--", "true").stderr

    with pytest.raises((RuntimeError, OSError, http.client.HTTPException)):
        node.complete(PROMPT)
    assert "NameError: name 'context_attention_fwd' is not defined" in node.log.read_text()

    assert run("scripts/lab", "down").returncode == 0
    assert not node.pids()
    assert not (tmp_path / "lab").exists()


def test_up_with_a_sites_command_can_leave_it_unstarted(run, tmp_path):
    command = ["vllm", "serve", "/model", "--api-key", "sk-lab-41f7", "--reasoning-parser", "ours"]
    made = run("scripts/lab", "up", "--nodes", "1", "--no-start", "--", *command)
    assert made.returncode == 0, made.stderr
    assert "--reasoning-parser ours" in made.stdout and "sk-lab-41f7" not in made.stdout
    assert not Lab(tmp_path / "lab")["node1"].pids()
    assert "has another command" in run("scripts/lab", "up", "--", *command[:3]).stderr


def test_without_a_lab_the_group_is_empty(run):
    listing = run(sys.executable, "-m", "ansible", "inventory", "--graph", "inference")
    assert listing.stdout == "@inference:\n"
    assert "[WARNING]" not in listing.stderr


def test_down_ends_a_process_of_another_session_and_keeps_foreign_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with Lab(tmp_path).up(nodes=1, start=False) as lab:
        restarted = subprocess.Popen(["sleep", "60"], env=lab["node1"].environment, start_new_session=True)
    assert restarted.wait() < 0
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_server_that_cannot_start_is_reported_with_its_log(tmp_path):
    with Lab(tmp_path) as lab, pytest.raises(RuntimeError, match="unrecognized arguments: --no-such-flag"):
        lab.up(nodes=1, flags=["--no-such-flag"])
