"""The service that operators run, with two ranks over gloo and chunked prefill, from site.yml to rollback.yml."""

import json
import os
import signal
from types import SimpleNamespace

import pytest

from lab import models
from lab.fleet import SHAPES, Lab
from tests.support.answers import reference, scored
from tests.support.fleet import FAULTS, configure, contents, role_playbook, set_fault
from tests.support.playbook import play

MODEL = models.tiny(SHAPES["cpu"])
LIMIT = 160
# Three chunks. It ends just below the limit, and inside a block, which two samples must copy.
PROMPT = [3 + (7 * index * index + index) % 90 for index in range(LIMIT - 4)]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    options = {"tp": 2, "decode_limit": LIMIT, "flags": ["--return-tokens-as-token-ids"]}
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, start=False, **options) as lab:
        node = lab["node1"]
        configure(lab, bi100_patch_dirs=[FAULTS], bi100_prefill_kernels=["triton_release"])
        found = contents(node.site)
        report = play("site", lab.inventory, bi100_expect_path="triton").passed().nodes["node1"]
        yield SimpleNamespace(inventory=lab.inventory, node=node, found=found, report=report)


def test_every_rank_gives_evidence(deployed):
    assert deployed.report["outcome"] == "upgraded"
    ranks = deployed.report["prefill"]["ranks"]
    assert [(rank["rank"], rank["path"]) for rank in ranks] == [(0, "triton"), (1, "triton")]
    assert all(sum(rank["cached_calls"].values()) for rank in ranks)
    decodes = deployed.report["decode"]["ranks"]
    assert [rank["rank"] for rank in decodes if rank["calls"].get(rank["kernel"])] == [0, 1]


def test_a_second_run_changes_nothing(deployed):
    before = contents(deployed.node.site), deployed.node.pids()
    run = play("site", deployed.inventory).passed()
    assert run.outcomes == {"node1": "unchanged"}
    assert " changed=0 " in run.output
    assert (contents(deployed.node.site), deployed.node.pids()) == before


def test_a_stream_counts_its_own_tokens(deployed):
    assert deployed.node.streamed_usage(PROMPT, 4)["completion_tokens"] == 4


def test_two_samples_each_read_their_own_cache(deployed):
    body = {"model": "llm", "prompt": PROMPT, "n": 2, "seed": 1, "max_tokens": 6, "logprobs": 0}
    samples = [
        choice["logprobs"] for choice in json.loads(deployed.node.request("/v1/completions", body)[1])["choices"]
    ]
    first, second = ([int(token.removeprefix("token_id:")) for token in sample["tokens"]] for sample in samples)
    assert first != second
    for tokens, sample in zip((first, second), samples, strict=True):
        assert sample["token_logprobs"] == pytest.approx(scored(MODEL, PROMPT, tokens), abs=1e-3)


def test_a_decode_goes_on_past_the_limit_as_below_it(deployed):
    served = deployed.node.complete(PROMPT, max_tokens=10)["logprobs"]["token_logprobs"]
    assert served == pytest.approx(reference(MODEL, PROMPT, steps=10), abs=1e-3)


def test_one_rank_that_falls_back_makes_the_node_mixed(deployed):
    set_fault(deployed.node, "triton_raises_on_rank_1")
    prefill = play("smoke", deployed.inventory).passed().nodes["node1"]["prefill"]
    assert (prefill["path"], [rank["path"] for rank in prefill["ranks"]]) == ("mixed", ["triton", "fallback"])
    assert "no kernel image" in prefill["reason"]


def test_a_worker_that_raises_fails_the_node_with_its_traceback_while_the_request_hangs(deployed):
    set_fault(deployed.node, "rank_1_raises")
    node = play("smoke", deployed.inventory).failed().nodes["node1"]
    assert "A worker failed" in node["message"]
    assert "in forward_prefix" in node["message"]
    assert "RuntimeError: rank 1 lost its way" in node["message"]


def test_a_worker_that_outlives_its_parent_is_ended(deployed, tmp_path):
    parent, worker = (rank["pid"] for rank in deployed.report["prefill"]["ranks"])
    os.kill(worker, signal.SIGSTOP)  # so that it can't notice, like one that is stuck on a card
    os.kill(parent, signal.SIGKILL)
    assert worker in deployed.node.pids()
    stop = {"bi100_service_state": "stopped", "bi100_stop_timeout": 1}
    play(role_playbook(tmp_path, "service"), deployed.inventory, **stop).passed()
    assert deployed.node.pids() == []


def test_a_rollback_restores_every_byte(deployed):
    assert contents(deployed.node.site) != deployed.found
    assert play("rollback", deployed.inventory).passed().outcomes == {"node1": "rolled_back"}
    assert contents(deployed.node.site) == deployed.found
