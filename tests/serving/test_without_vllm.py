"""site.yml on a node that has FlashInfer, and neither vLLM nor a server."""

import shutil

from lab import bare
from lab.fleet import Lab
from tests.support.fleet import contents
from tests.support.playbook import ROOT, play

PATCH = "flashinfer_kv_indices"


def test_the_check_gates_the_rollout_and_a_wrong_result_rolls_the_patch_back(tmp_path):
    kernel = shutil.copytree(ROOT / "files/patches" / PATCH, tmp_path / "own" / PATCH) / "sparse_kernel.py"
    kernel.write_text(kernel.read_text().replace("(base + within)", "(base + within + 1)"))
    with Lab(tmp_path).up(nodes=0) as lab:
        package = bare.add(lab, "flashinfer-python", "0.5.3").site / "flashinfer"

        good = play("site", lab.inventory, bi100_patches=[PATCH]).passed()
        assert good.outcomes == {"node1": "upgraded"}
        assert f"{PATCH}=triton" in good.output
        patched = contents(package)

        bad = play("site", lab.inventory, bi100_patches=[PATCH], bi100_patch_dirs=[tmp_path / "own"]).failed()
        node = bad.nodes["node1"]
        assert (node["outcome"], node["generation"]) == ("rolled_back", good.nodes["node1"]["generation"])
        assert [each["verdict"] for each in node["checks"][PATCH]["kernels"] if each["family"] == "triton"] == ["wrong"]
        assert contents(package) == patched
