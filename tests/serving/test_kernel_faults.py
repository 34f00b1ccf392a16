"""A Triton kernel that goes wrong ends in a node that serves on the fallback, and says why."""

import pytest

from lab.fleet import Lab
from tests.support.fleet import FAULTS, configure, set_fault
from tests.support.playbook import play

FAULT_OF = {"node1": "triton_raises", "node2": "triton_is_wrong", "node3": "triton_crashes", "node4": "triton_hangs"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Node 4's kernel hangs. Node 5 has nothing wrong with it, and comes after."""
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=5, start=False, dtype="float32") as lab:
        for name, fault in FAULT_OF.items():
            set_fault(lab[name], fault)
        lab["node4"].vars["bi100_compile_timeout"] = 45
        configure(
            lab, bi100_patch_dirs=[FAULTS], bi100_prefill_policy="triton", bi100_prefill_kernels=["triton_release"]
        )
        yield lab, play("site", lab.inventory, bi100_waves=[3, 1]).passed()


@pytest.mark.parametrize(
    ("name", "verdict"), [("node1", "error"), ("node2", "wrong"), ("node3", "crashed"), ("node4", "hung")]
)
def test_the_node_serves_on_the_fallback_with_the_reason(fleet, name, verdict):
    lab, run = fleet
    node = run.nodes[name]
    assert (node["outcome"], node["prefill"]["path"]) == ("upgraded", "fallback")
    assert f"triton_release: {verdict}" in node["prefill"]["reason"]
    assert lab[name].complete(list(range(10, 110)))["logprobs"]["tokens"]


def triton_verdicts(run, name):
    kernels = run.nodes[name]["checks"]["prefill_dispatch"]["kernels"]
    return {kernel["verdict"] for kernel in kernels if kernel["family"] == "triton"}


def test_a_hang_bars_that_family_on_every_such_card(fleet):
    assert triton_verdicts(fleet[1], "node5") == {"not_tried"}
    assert fleet[1].nodes["node5"]["prefill"]["path"] == "fallback"


def test_a_hang_holds_in_later_runs_until_it_is_cleared(fleet):
    lab, first = fleet
    assert "hung the" in play("plan", lab.inventory, "--limit", "node5").passed().output  # from the report folder
    (first.reports / "hung.json").unlink()
    assert "hung the" in play("plan", lab.inventory, "--limit", "node4").passed().output  # from the node
    run = play("site", lab.inventory, "--limit", "node5", bi100_probe_again=True).passed()
    assert run.nodes["node5"]["prefill"]["path"] == "triton"
