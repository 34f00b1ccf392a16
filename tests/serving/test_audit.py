"""audit.yml on real nodes."""

import json
import shutil
import sys

import pytest

from lab import trees
from lab.fleet import Lab
from tests.support.fleet import FAULTS, configure, contents, set_fault
from tests.support.playbook import play

PATCHED_FILE = "vllm/attention/ops/paged_attn.py"


def audit(lab, **variables):
    """The kinds of finding by node, which must agree with the exit status, and the report's nodes."""
    run = play("audit", lab.inventory, **variables)
    nodes = json.loads((run.reports / "audit.json").read_text())["nodes"]
    kinds = {name: [each["kind"] for each in node["findings"]] for name, node in nodes.items() if node["findings"]}
    assert run.status == (2 if kinds else 0), run.output
    return kinds, nodes


def test_files_that_drifted_were_lost_or_differ(tmp_path):
    with Lab(tmp_path).up(nodes=6, start=False) as lab:  # whose nodes differ in their policies, as they may
        lab["node5"].vars["bi100_patches"] = ["triton_import"]
        configure(lab, bi100_service_manager="none")
        rollout = play("patch", lab.inventory).passed()
        written = contents(rollout.reports)
        with (lab["node3"].site / PATCHED_FILE).open("a") as file:
            file.write("# by hand\n")
        shutil.rmtree(lab["node4"].site)
        trees.vendor(lab["node4"].site)
        lab["node6"].vars.update(ansible_connection="ssh", ansible_host="127.0.0.1", ansible_port=lab["node6"].port)
        lab.save()
        before = [contents(node.folder) for node in lab.nodes]

        kinds, nodes = audit(lab, bi100_metrics_file=tmp_path / "bi100.prom")

        assert kinds == {"node3": ["drift"], "node4": ["lost"], "node5": ["differs"], "node6": ["unreachable"]}
        assert PATCHED_FILE in nodes["node3"]["message"]
        assert nodes["node3"]["patches"]["prefill_dispatch"]["state"] == "drifted"
        assert nodes["node4"]["patches"]["prefill_dispatch"]["state"] == "absent"
        assert 'bi100_audit_finding{node="node4",kind="lost"} 1' in (tmp_path / "bi100.prom").read_text()
        assert [contents(node.folder) for node in lab.nodes] == before
        assert contents(rollout.reports).items() >= written.items()


def test_a_dead_node_without_state_and_one_without_vllm(tmp_path):
    with Lab(tmp_path).up(nodes=2, start=False) as lab:
        shutil.rmtree(lab["node2"].site)
        lab["node2"].vars["bi100_service_manager"] = "none"
        lab["node2"].vars["bi100_env"]["PYTHONPATH"] = ""
        lab["node2"].vars["bi100_python"] = sys.base_prefix + "/bin/python3"
        lab.save()
        kinds, nodes = audit(lab)
        assert kinds == {"node1": ["not_serving"], "node2": ["error"]}
        assert "finds no vLLM" in nodes["node2"]["message"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One node that serves on Triton. The tests below spoil it step by step."""
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, start=False) as made:
        configure(made, bi100_patch_dirs=[FAULTS], bi100_prefill_kernels=["triton_release"])
        play("site", made.inventory).passed()
        yield made


def test_a_sound_node_passes_and_gets_no_request(lab):
    runtime = lab["node1"].folder / "state/runtime"  # where a request would change the counts of calls
    before = contents(runtime)
    kinds, nodes = audit(lab)
    assert (kinds, nodes["node1"]["prefill"]["path"]) == ({}, "triton")
    assert contents(runtime) == before


def test_a_node_that_has_fallen_back_since_its_smoke(lab):
    set_fault(lab["node1"], "triton_raises")
    lab["node1"].complete(list(range(10, 110)))
    kinds, nodes = audit(lab)
    assert kinds == {"node1": ["fell_back"]}
    assert "no kernel image" in nodes["node1"]["message"]


def test_a_process_older_than_its_files(lab):
    play("patch", lab.inventory, bi100_triton_warps=8).passed()
    assert "stale_process" in audit(lab)[0]["node1"]


def test_a_server_that_has_died(lab):
    lab["node1"].stop()
    assert audit(lab)[0] == {"node1": ["not_serving"]}
