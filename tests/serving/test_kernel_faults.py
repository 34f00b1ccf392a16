"""A Triton kernel that goes wrong ends in a node that serves on the fallback, and says why. So does the audit."""

from types import SimpleNamespace

import pytest

from lab.fleet import Lab
from tests.support.fleet import FAULTS, PREFILL_ONLY, audit, configure, contents, set_fault
from tests.support.playbook import play

FAULT_OF = {"node1": "triton_raises", "node2": "triton_is_wrong", "node3": "triton_crashes", "node4": "triton_hangs"}
LAST = "--limit", "node5"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Node 4's kernel hangs. Node 5 has nothing wrong with it, and comes after."""
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=5, start=False, dtype="float32") as lab:
        for name, fault in FAULT_OF.items():
            set_fault(lab[name], fault)
        lab["node4"].vars["bi100_compile_timeout"] = 45
        configure(lab, bi100_patches=PREFILL_ONLY, bi100_patch_dirs=[FAULTS])
        configure(lab, bi100_prefill_policy="triton", bi100_prefill_kernels=["triton_release"])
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


@pytest.fixture(scope="module")
def cleared(fleet):
    """Node 5 on Triton, and the plans on the way there."""
    lab, first = fleet
    from_the_report_folder = play("plan", lab.inventory, *LAST).passed().output
    (first.reports / "hung.json").unlink()
    from_the_node = play("plan", lab.inventory, "--limit", "node4").passed().output
    run = play("site", lab.inventory, *LAST, bi100_probe_again=True).passed()
    return SimpleNamespace(lab=lab, node=lab["node5"], plans=(from_the_report_folder, from_the_node), run=run)


def test_a_hang_holds_in_later_runs_until_it_is_cleared(cleared):
    assert ["hung the" in plan for plan in cleared.plans] == [True, True]
    assert cleared.run.nodes["node5"]["prefill"]["path"] == "triton"


@pytest.fixture(scope="module")
def audits(cleared):
    """What the audit finds as node 5 is spoilt step by step."""
    lab, node, found = cleared.lab, cleared.node, SimpleNamespace()
    runtime = node.folder / "state/runtime"  # where a request would change the counts of calls
    before = contents(runtime)
    found.sound = audit(lab, *LAST)
    found.got_a_request = contents(runtime) != before

    set_fault(node, "triton_raises")
    node.complete(list(range(10, 110)))
    found.fallen_back = audit(lab, *LAST)

    play("patch", lab.inventory, *LAST, bi100_triton_warps=8).passed()
    found.patched_again = audit(lab, *LAST)

    node.stop()
    found.dead = audit(lab, *LAST)
    return found


def test_a_sound_node_passes_the_audit_and_gets_no_request(audits):
    kinds, nodes = audits.sound
    assert (kinds, nodes["node5"]["prefill"]["path"], audits.got_a_request) == ({}, "triton", False)


def test_the_audit_finds_a_node_that_has_fallen_back_since_its_smoke(audits):
    kinds, nodes = audits.fallen_back
    assert kinds == {"node5": ["fell_back"]}
    assert "no kernel image" in nodes["node5"]["message"]


def test_the_audit_finds_a_process_older_than_its_files(audits):
    assert "stale_process" in audits.patched_again[0]["node5"]


def test_the_audit_finds_a_server_that_has_died(audits):
    assert audits.dead[0] == {"node5": ["not_serving"]}
