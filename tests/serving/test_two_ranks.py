"""The service that operators run, with two ranks over gloo and chunked prefill, from site.yml to rollback.yml.

Each fixture that changes the server asks for the one before it, and the tests read what they recorded.
"""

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


@pytest.fixture(scope="module")
def sound(deployed):
    """A second run, and what clients get, before anything is spoilt."""
    node = deployed.node
    before = contents(node.site), node.pids()
    again = play("site", deployed.inventory)
    two_samples = {"model": "llm", "prompt": PROMPT, "n": 2, "seed": 1, "max_tokens": 6, "logprobs": 0}
    return SimpleNamespace(
        again=again,
        around_it=(before, (contents(node.site), node.pids())),
        usage=node.streamed_usage(PROMPT, 4),
        choices=json.loads(node.request("/v1/completions", two_samples)[1])["choices"],
        past_the_limit=node.complete(PROMPT, max_tokens=10),
    )


@pytest.fixture(scope="module")
def smokes(deployed, sound):
    runs = {}
    for fault in ("triton_raises_on_rank_1", "rank_1_raises"):
        set_fault(deployed.node, fault)
        runs[fault] = play("smoke", deployed.inventory)
    return runs


@pytest.fixture(scope="module")
def orphaned(deployed, smokes, tmp_path_factory):
    """The worker, and the node's processes before and after a stop."""
    parent, worker = (rank["pid"] for rank in deployed.report["prefill"]["ranks"])
    os.kill(worker, signal.SIGSTOP)  # so that it can't notice, like one that is stuck on a card
    os.kill(parent, signal.SIGKILL)
    before, stop = deployed.node.pids(), {"bi100_service_state": "stopped", "bi100_stop_timeout": 1}
    play(role_playbook(tmp_path_factory.mktemp("stop"), "service"), deployed.inventory, **stop).passed()
    return worker, before, deployed.node.pids()


def test_a_second_run_changes_nothing(sound):
    assert sound.again.passed().outcomes == {"node1": "unchanged"}
    assert " changed=0 " in sound.again.output
    before, after = sound.around_it
    assert after == before


def test_a_stream_counts_its_own_tokens(sound):
    assert sound.usage["completion_tokens"] == 4


def test_two_samples_each_read_their_own_cache(sound):
    samples = [choice["logprobs"] for choice in sound.choices]
    first, second = ([int(token.removeprefix("token_id:")) for token in sample["tokens"]] for sample in samples)
    assert first != second
    for tokens, sample in zip((first, second), samples, strict=True):
        assert sample["token_logprobs"] == pytest.approx(scored(MODEL, PROMPT, tokens), abs=1e-3)


def test_a_decode_goes_on_past_the_limit_as_below_it(sound):
    served = sound.past_the_limit["logprobs"]["token_logprobs"]
    assert served == pytest.approx(reference(MODEL, PROMPT, steps=10), abs=1e-3)


def test_one_rank_that_falls_back_makes_the_node_mixed(smokes):
    prefill = smokes["triton_raises_on_rank_1"].passed().nodes["node1"]["prefill"]
    assert (prefill["path"], [rank["path"] for rank in prefill["ranks"]]) == ("mixed", ["triton", "fallback"])
    assert "no kernel image" in prefill["reason"]


def test_a_worker_that_raises_fails_the_node_with_its_traceback_while_the_request_hangs(smokes):
    node = smokes["rank_1_raises"].failed().nodes["node1"]
    assert "A worker failed" in node["message"]
    assert "in forward_prefix" in node["message"]
    assert "RuntimeError: rank 1 lost its way" in node["message"]


def test_a_worker_that_outlives_its_parent_is_ended(orphaned):
    worker, before, after = orphaned
    assert (worker in before, after) == (True, [])


def test_a_rollback_restores_every_byte(deployed, orphaned):
    assert contents(deployed.node.site) != deployed.found
    assert play("rollback", deployed.inventory).passed().outcomes == {"node1": "rolled_back"}
    assert contents(deployed.node.site) == deployed.found
