"""A real server with two ranks over gloo."""

import os
import signal

import pytest

from lab.fleet import Lab
from tests.support.fleet import FAULTS, configure, role_playbook, set_fault
from tests.support.playbook import play


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, start=False, tp=2) as lab:
        configure(lab, bi100_patch_dirs=[FAULTS], bi100_prefill_kernels=["triton_release"])
        yield lab, play("site", lab.inventory, bi100_expect_path="triton").passed().nodes["node1"]["prefill"]


def test_every_rank_gives_evidence(deployed):
    ranks = deployed[1]["ranks"]
    assert [(rank["rank"], rank["path"]) for rank in ranks] == [(0, "triton"), (1, "triton")]
    assert all(sum(rank["cached_calls"].values()) for rank in ranks)


def test_one_rank_that_falls_back_makes_the_node_mixed(deployed):
    lab = deployed[0]
    set_fault(lab["node1"], "triton_raises_on_rank_1")
    prefill = play("smoke", lab.inventory).passed().nodes["node1"]["prefill"]
    assert (prefill["path"], [rank["path"] for rank in prefill["ranks"]]) == ("mixed", ["triton", "fallback"])
    assert "no kernel image" in prefill["reason"]


def test_a_worker_that_outlives_its_parent_is_ended(deployed, tmp_path):
    lab, prefill = deployed
    parent, worker = (rank["pid"] for rank in prefill["ranks"])
    os.kill(worker, signal.SIGSTOP)  # so that it can't notice, like one that is stuck on a card
    os.kill(parent, signal.SIGKILL)
    assert worker in lab["node1"].pids()
    stop = {"bi100_service_state": "stopped", "bi100_stop_timeout": 1}
    play(role_playbook(tmp_path, "service"), lab.inventory, **stop).passed()
    assert lab["node1"].pids() == []
