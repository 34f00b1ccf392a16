"""What a node has been through doesn't show in its files: selections, wheels, and a state folder of format 1."""

import json
import random
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP, Selection

from tests.support.toy import CORE, FILES, UTIL, Toy, contents, release, set_limit, stamps, wheel, with_wheel, write

FORMAT_1 = Path(__file__).with_name("format1")
NEWER = {"vllm/__init__.py": b"", CORE: b"NEW = True\nLIMIT = 1\n", "vllm/_C.so": b"\x7fELF\0"}


def random_patches(toy, seed):
    """Patches that share files in every way, each present or not, in one of two editions."""
    choose = random.Random(seed)
    n = choose.randrange(2, 4)
    toy.add("nothing")
    patches = {
        "a": ([set_limit(n)], {}),
        "b": ([{"file": CORE, "in": "step", "calls": "scale", "wrap": f"timer({n})"}], {}),
        "c": ([{"file": CORE, "append": f"C = {n}"}], {"holds": {f"vllm/deep/er/c{n}.py": "C = 1\n"}}),
        "d": ([], {"holds": {CORE: FILES[CORE] + b"D = %d\n" % n}}),
        "e": ([], {"files": [{"dest": UTIL, "delete": True}]}),
        "f": ([], {"holds": {UTIL: FILES[UTIL], "vllm/deep/f.bin": bytes([0, n])}, "stamp": "vllm/deep/stamp.json"}),
    }
    for name, (edits, keys) in patches.items():
        toy.add(name, *edits, **keys) if choose.random() < 0.5 else toy.drop(name)


@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_selections_ends_as_the_last_one_on_a_fresh_tree(tmp_path, seed):
    used = Toy(tmp_path / "used")
    for step in range(6):
        fresh = Toy(tmp_path / str(step))
        fresh.patcher.runtime_dir = used.patcher.runtime_dir
        plans = []
        for toy in (used, fresh):
            random_patches(toy, f"{seed} {step}")
            plans.append(toy.patcher.apply(toy.selection())[0])
        assert used.contents() == fresh.contents()
        assert plans[0].generation == plans[1].generation
    assert used.patcher.apply(Selection())[0].generation == "0"
    assert used.contents() == release("1.0", FILES)
    assert [path.name for path in (used.site / "vllm").iterdir() if path.is_dir()] == []


@pytest.fixture
def upgraded(tmp_path):
    """Patched, then upgraded by a wheel. `earlier` is kept as a rollout keeps the last good release."""
    toy = Toy(tmp_path)
    toy.add("limit", set_limit(2))
    toy.earlier = toy.patcher.stored(toy.patcher.apply(toy.selection())[0])
    toy.patcher.store.save("releases", {"sets": toy.earlier})
    toy.before = toy.contents()
    toy.upgrade = with_wheel(toy.selection(), tmp_path, "2.0", NEWER)
    toy.plan = toy.patcher.apply(toy.upgrade)[0]
    return toy


def patched(version, files):
    return {**release(version, files), CORE: files[CORE].replace(b"LIMIT = 1", b"LIMIT = 2")}


def test_wheel_and_patches_go_in_together(upgraded):
    assert upgraded.contents() == patched("2.0", NEWER)
    assert upgraded.plan.summary()["installs"]["vllm"] == {
        "path": f"{upgraded.site}/vllm",
        "version": "2.0",
        "was": "1.0",
    }


def test_wheel_rerun_writes_nothing_and_needs_no_upload(upgraded):
    before = stamps(upgraded.folder)
    for selection in (Selection(upgraded.upgrade.patches), upgraded.selection(), KEEP):
        assert not upgraded.patcher.apply(selection)[1]
    assert stamps(upgraded.folder) == before


def test_wheel_that_the_node_lacks_is_asked_for(upgraded):
    wanted = with_wheel(Selection(), upgraded.folder, "3.0", NEWER)
    with pytest.raises(Refusal) as refusal:
        upgraded.patcher.apply(Selection(wanted.patches))
    assert refusal.value.details["upload"] == list(wanted.uploads)


def test_wheel_that_a_patch_does_not_fit_is_not_installed(upgraded):
    with pytest.raises(Refusal, match="limit does not fit"):
        upgraded.patcher.apply(with_wheel(upgraded.selection(), upgraded.folder, "3.0", {**NEWER, CORE: b""}))
    assert upgraded.contents() == patched("2.0", NEWER)


def test_going_back_from_a_second_wheel_and_a_deleted_file(upgraded):
    upgraded.patcher.apply(with_wheel(upgraded.selection(), upgraded.folder, "3.0", {**FILES, "vllm/three.py": b"3"}))
    assert upgraded.contents() == patched("3.0", {**FILES, "vllm/three.py": b"3"})
    (upgraded.site / "vllm/three.py").unlink()
    plan, _ = upgraded.patcher.apply(upgraded.patcher.restoring(upgraded.earlier))
    assert upgraded.contents() == upgraded.before
    assert (plan.generation, plan.trees[0].version) == (upgraded.plan.current, "1.0")
    assert not upgraded.patcher.apply(KEEP)[1]


@pytest.mark.parametrize(("version", "files"), [("1.0", FILES), ("2.0", NEWER), ("3.0", {**FILES, CORE: b"LIMIT = 1"})])
def test_pip_reinstalls_over_a_wheel(upgraded, version, files):
    upgraded.pip_install(wheel(upgraded.folder, version, files))
    installed = upgraded.contents()
    assert [path for path in installed if path.endswith("METADATA")] == [f"vllm-{version}.dist-info/METADATA"]
    upgraded.patcher.apply(upgraded.upgrade)
    assert upgraded.contents() == patched("2.0", NEWER)
    plan, _ = upgraded.patcher.apply(upgraded.patcher.restoring([]))
    assert (upgraded.contents(), plan.trees[0].version) == (installed, version)


@pytest.fixture
def format_1(tmp_path):
    """A node that a release with format 1 patched. The fixture is never made again: later releases must read it."""
    toy = Toy(tmp_path)
    write(toy.site, {CORE: FILES[CORE].replace(b"LIMIT = 1", b"LIMIT = 2"), UTIL: "NAME = 'new'\n", "vllm/b.txt": "b"})
    state = contents(FORMAT_1)
    write(toy.state, {**state, "manifest.json": state["manifest.json"].replace(b"/SITE", bytes(toy.site))})
    return toy


def test_state_of_format_1_is_opened_and_reverted(format_1):
    summary = format_1.patcher.plan(KEEP).summary()
    assert (summary["files"], summary["drift"], summary["lost"]) == ([], [], [])
    assert summary["generation"] == summary["previous_generation"] != "0"
    format_1.patcher.apply(Selection(families=(), remove=["limit"]))
    assert (format_1.read(CORE), format_1.read(UTIL)) == (FILES[CORE], b"NAME = 'new'\n")
    format_1.revert()
    assert format_1.contents() == release("1.0", FILES)


def test_state_that_is_newer_or_damaged_is_refused(format_1):
    manifest = format_1.state / "manifest.json"
    document = json.loads(manifest.read_bytes())
    original = document["installs"][f"{format_1.site}/vllm"]["files"][CORE]["original"][0]
    write(format_1.state, {f"objects/{original}": "other"})
    assert f"{original} is missing or damaged" in format_1.refusal(patch_dirs=[])
    manifest.write_text(json.dumps({**document, "format": 2}))
    assert "has format 2, and this release reads 1" in format_1.refusal()
    manifest.write_text("{")
    assert "manifest.json is damaged" in format_1.refusal()
