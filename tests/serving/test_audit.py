"""audit.yml on real installs. test_kernel_faults.py audits a node that serves."""

import shutil
import sys

from lab import trees
from lab.fleet import Lab
from tests.support.fleet import audit, configure, contents
from tests.support.playbook import play

PATCHED_FILE = "vllm/attention/ops/paged_attn.py"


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
