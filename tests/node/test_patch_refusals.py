"""What is refused before anything is lost. Each test then follows the refusal's advice."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import digest
from ansible_collections.bi100.fleet.plugins.module_utils._patching import capture, refusals
from ansible_collections.bi100.fleet.plugins.module_utils._patching.faults import Fault
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.folder import PatchFolder

from tests.support import patching
from tests.support.toy import CORE, FILES, UTIL, Toy, contents, release, set_limit, with_wheel, write

(STAMP,) = refusals.STAMPS["vllm"]
ABSENT = {"patches": None, "patch_state": "absent"}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 52428800\n"


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    toy.add("limit", set_limit(2))
    return toy


def install_afresh(toy):
    shutil.rmtree(toy.site / "vllm")
    write(toy.site, release("1.0", FILES))


def assert_works_again(toy):
    assert toy.apply() == {"limit": "applied"} and b"LIMIT = 2" in toy.read(CORE)
    assert not toy.patcher.apply(toy.selection())[1]
    toy.revert()
    assert toy.contents() == release("1.0", FILES)


@pytest.mark.parametrize("way_out", ["restore", "reinstall"])
def test_lost_manifest_deletes_no_original(toy, way_out):
    toy.apply()
    backup = (toy.state / "manifest.json").rename(toy.folder / "backup")
    state = contents(toy.state)
    for settings in ({}, ABSENT, {"force": True}):
        assert "manifest.json is gone. Restore that file" in toy.refusal(**settings)
    assert contents(toy.state) == state
    if way_out == "restore":
        backup.rename(toy.state / "manifest.json")
    else:
        install_afresh(toy)
        (toy.state / "objects").rename(toy.folder / "away")
    assert_works_again(toy)


@pytest.mark.parametrize("way_out", ["state folder", "reinstall", "delete the stamp"])
def test_stamped_tree_without_its_state(toy, way_out):
    toy.add("limit", set_limit(2), stamp=STAMP)
    toy.apply()
    right, toy.patcher = toy.patcher, patching.patcher(toy.site, toy.folder / "mistyped")
    for settings in ({}, ABSENT):
        assert f"Set bi100_state_dir to the folder that has (its stamp names {toy.state})" in toy.refusal(**settings)
    with pytest.raises(Refusal, match="has no record"):
        toy.patcher.plan(KEEP, force=True)
    if way_out == "delete the stamp":
        (toy.site / STAMP).unlink()
        assert toy.apply() == {"limit": "satisfied"}
        return
    if way_out == "state folder":
        toy.patcher = right
    else:
        install_afresh(toy)
    assert_works_again(toy)


def test_the_node_knows_every_stamp_of_ours():
    ours = patching.selection(*catalog.OURS).patches
    assert {patch.stamp for patch in ours if patch.stamp} == set().union(*refusals.STAMPS.values())


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_text("other")], ids=["missing", "damaged"])
@pytest.mark.parametrize("path", [CORE, "vllm/own.py"], ids=["released file", "the site's own file"])
def test_damaged_original_is_mended_by_a_reinstall(toy, harm, path):
    write(toy.site, {"vllm/own.py": "OWN = 1\n"})
    original = toy.state / "objects" / digest(toy.read(path))
    toy.add("limit", set_limit(2), holds={path: toy.read(path) + b"MORE = 1\n"})
    toy.apply()
    harm(original)
    assert "delete the package's folder, reinstall the package and run patch.yml" in toy.refusal()
    install_afresh(toy)
    assert_works_again(toy)


def test_damaged_set_and_wheel_are_mended_by_a_run_that_brings_them(toy):
    selection = with_wheel(toy.selection(), toy.folder, "2.0", FILES)
    (stored,) = toy.patcher.stored(toy.patcher.apply(selection)[0])
    patched = toy.contents()
    write(toy.state / "objects", {stored["patches"]: "[]"})
    with pytest.raises(Refusal, match=r"is damaged\. Run patch\.yml"):
        toy.patcher.plan(KEEP)
    assert toy.apply() == {"vllm_wheel": "applied", "limit": "applied"}
    write(toy.state / "objects", {stored["wheel"]: "other"})
    toy.add("limit", set_limit(3))
    assert "with bi100_engine_wheel" in toy.refusal()
    toy.patcher.apply(with_wheel(toy.selection(), toy.folder, "2.0", FILES))
    toy.add("limit", set_limit(2))
    toy.apply()
    assert toy.contents() == patched


def test_folder_that_has_become_empty(toy):
    toy.apply()
    toy.drop("limit")
    assert f"{toy.patches} holds no patches, and this node would lose limit" in toy.refusal()
    assert toy.apply(patch_dirs=[]) == {"limit": "absent"}
    assert toy.apply() == {}  # as before a first capture


@pytest.mark.parametrize("setting", ["patches", "patch_dirs"])
def test_name_from_a_variable_that_is_not_set(toy, setting):
    toy.apply()
    assert f"bi100_{setting} has" in toy.refusal(**{setting: [""]})


@pytest.mark.parametrize("name", ["k/vllm/_C.so", "fix.patch"])
@pytest.mark.parametrize(("text", "advice"), [(POINTER, "git lfs pull"), ("/annex/objects/SHA256E-s5", "git annex")])
def test_pointer_in_the_place_of_a_file(toy, name, text, advice):
    toy.add("k", holds={"vllm/_C.so": b"\x7fELF"})
    write(toy.patches, {name: text})
    message = toy.refusal()
    assert message.startswith(f"{toy.patches / name}:1: ") and advice in message


def test_package_under_another_distributions_name(toy):
    info = (toy.site / "vllm-1.0.dist-info").rename(toy.folder / "away")
    assert "Install the package with pip, or copy its .dist-info folder beside it" in toy.refusal()
    info.rename(toy.site / "corex_engine-1.0.dist-info")
    write(toy.site, {"other-9.dist-info/METADATA": "Version: 9\n", "other-9.dist-info/RECORD": "x/vllm/__init__.py,,"})
    before = toy.contents()
    plan, _ = toy.patcher.apply(toy.selection())
    assert plan.trees[0].version == "1.0" and b"LIMIT = 2" in toy.read(CORE)
    toy.revert()
    assert toy.contents() == before


def test_site_patch_for_another_version(toy):
    toy.add("old", {"file": UTIL, "append": "X = 1"}, versions="<1")
    assert f"adapt {toy.patches}/old/patch.yml, or give this node a bi100_patch_dirs" in toy.refusal()
    assert toy.apply(patch_dirs=[toy.patches / "limit"]) == {"limit": "applied"}
    toy.add("old", {"file": UTIL, "append": "X = 1"}, versions="<1", optional=True)
    assert toy.apply() == {"limit": "applied", "old": "not_applicable"}
    assert str(toy.patches).encode() not in b"".join(contents(toy.state).values())


def test_patch_of_ours_that_does_not_fit(toy):
    advice = "Set bi100_patches without it and those that require it, or put an adapted copy in bi100_patch_dirs"
    assert advice in toy.refusal(patches=["triton_import"])
    assert toy.apply(patches=[]) == {"limit": "applied"}
    toy.add("triton_import", {"file": UTIL, "append": "X = 1"})
    assert toy.apply(patches=["triton_import"])["triton_import"] == "applied"


def test_stored_site_patch_that_no_longer_fits(toy):
    toy.apply()
    write(toy.site, release("1.0", {**FILES, CORE: b"OTHER = 1\n"}))
    with pytest.raises(Refusal, match=r"limit does not fit .* Run patch\.yml"):
        toy.patcher.apply(KEEP)
    toy.add("limit", {"file": CORE, "append": "LIMIT = 2"})
    assert toy.apply() == {"limit": "applied"}


def test_fault_is_reported_while_the_result_has_it_and_the_server_would_meet_it(toy):
    mends = {"fault": "it dies", "with": ["prefix_caching"], "when": {"file": CORE, "statement": "LIMIT = 1"}}
    document = {"package": "vllm", "mends": [{**mends, "unless": {"file": UTIL, "assigns": "SAFE"}}]}
    folder = write(toy.folder / "cure", {"patch.yml": json.dumps(document)})
    known = [Fault.load(each) for each in PatchFolder(folder, "site").faults]

    def faults(features=("prefix_caching", "chunked_prefill"), **settings):
        return toy.patcher.plan(replace(toy.selection(**settings), faults=known)).faults(features)

    toy.apply()
    said = "Without the patch cure, and with prefix caching, it dies. Add it to bi100_patches."
    assert (faults(), faults(patch_dirs=[])) == ([], [said])
    assert faults(["chunked_prefill"], patch_dirs=[]) == faults(patch_dirs=[folder]) == []
    write(toy.site, {UTIL: "SAFE = True\n"})
    assert faults(patch_dirs=[]) == []
    assert not toy.selection(**ABSENT).faults


def test_capture_names_the_other_packages_that_were_edited(toy):
    theirs = {f"{name}/{file}.py": b"A = 1\n" for name in ("transformers", "clean") for file in ("__init__", "a")}
    record = release("1.0", theirs)["vllm-1.0.dist-info/RECORD"]
    write(toy.site, {**theirs, "both-1.dist-info/RECORD": record, "both-1.dist-info/METADATA": "Version: 1\n"})
    write(toy.patches / "ours", {"patch.yml": "package: clean\nedits: [{file: clean/a.py, append: B = 1}]"})
    toy.apply()
    write(toy.site, {"transformers/a.py": "A = 2\n", "transformers/qwen/new.py": "", "clean/a.py.orig": ""})
    found = capture.hand_edits(toy.patcher, "vllm", "vllm", ["*.orig"])
    assert found["others"]["transformers"] == ["transformers/a.py", "transformers/qwen/new.py"]
    assert (found["paths"], "clean" in found["others"]) == ([], False)
    assert (
        capture.hand_edits(toy.patcher, "transformers", "transformers", [])["paths"] == found["others"]["transformers"]
    )
