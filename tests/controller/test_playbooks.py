"""The playbooks that need no server, as a user runs them."""

import pytest

from lab.fleet import Lab
from tests.support.fleet import contents
from tests.support.playbook import play

LARGE = "\0\1" * (1 << 20)  # a patch with so much travels as files
MANAGED = "vllm/attention/ops/paged_attn.py"


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path / "lab").up(nodes=2, start=False) as made:
        yield made


def test_check_shows_the_diff_and_strings_are_read_as_meant(lab):
    site, strings = lab["node1"].site, ("-e", "bi100_triton_block=32 bi100_force=false bi100_patches=triton_tiles")
    before = contents(lab["node1"].folder)
    assert "+BLOCK = 32\n" in play("patch", lab.inventory, *strings, "--check", "--diff").passed().output
    assert contents(lab["node1"].folder) == before

    assert set(play("patch", lab.inventory, *strings).passed().outcomes.values()) == {"upgraded"}
    (site / "vllm/bi100_tiles.py").write_text("BLOCK = 1\n")
    run = play("patch", lab.inventory, *strings).failed()  # "false" is not true
    assert run.outcomes == {"node1": "refused", "node2": "unchanged"}
    assert "+BLOCK = 1" in run.nodes["node1"]["message"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("bi100_prefill_policy=trtion", "fastest, triton, fallback"), ("bi100_patches=triton_tile", "`triton_tiles`?")],
)
def test_a_misspelt_choice_is_refused_with_the_valid_ones(lab, setting, message):
    run = play("patch", lab.inventory, "--limit", "node1", "-e", setting).failed()
    assert run.outcomes == {"node1": "refused"}
    assert message in run.nodes["node1"]["message"]


def test_hand_edits_of_one_node_go_to_the_fleet_and_come_out_again(lab, tmp_path):
    first, second = lab["node1"].site / "vllm", lab["node2"].site / "vllm"
    found, own = contents(second), {"bi100_patch_dirs": [tmp_path / "patches"]}
    play("patch", lab.inventory).passed()
    for path, text in ((MANAGED, "FIXED = True\n"), ("vllm/config.py", "MINE = 1\n"), ("vllm/new/k.so", LARGE)):
        (first.parent / path).parent.mkdir(exist_ok=True)
        with (first.parent / path).open("a") as file:
            file.write(text)
    (first / "scripts.py").unlink()
    edited = contents(first)

    assert "--limit" in play("capture", lab.inventory, **own).failed().output
    play("capture", lab.inventory, "--limit", "node1", **own, bi100_capture_name="fix").passed()
    assert "+FIXED = True" in (tmp_path / "patches/fix/edits.diff").read_text()
    run = play("patch", lab.inventory, **own).passed()
    assert run.nodes["node1"]["generation"] == run.nodes["node2"]["generation"]
    stamp = {"bi100_prefill/stamp.json": ""}  # it names the node's own state folder
    assert contents(first) | stamp == contents(second) | stamp == edited | stamp

    play("patch", lab.inventory, "--limit", "node2", bi100_patch_state="absent").passed()
    assert contents(second) == found


def test_the_plan_says_that_risky_kernels_wait_on_a_bi_v100(lab, tmp_path):
    stand_in = tmp_path / "ixsmi"
    stand_in.write_text("#!/bin/sh\necho Iluvatar BI-V100\necho Iluvatar BI-V100\n")
    stand_in.chmod(0o755)
    lab["node1"].vars["bi100_env"]["PATH"] = str(tmp_path)
    lab.save()
    notes = [node["plan"]["notes"] for node in play("plan", lab.inventory).passed().nodes.values()]
    assert ["bi100_probe_risky_kernels" in "".join(each) for each in notes] == [True, False]
