"""A patch with large files names them by hash. They travel only where they are lacking, and are never held whole."""

import json
import os
import shutil
import tracemalloc
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import digest
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import build_context
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.sources import Sources, send

from tests.support.toy import CORE, FILES, Toy, contents, release, set_limit, stamps, write

LIBRARY, NOTES = "vllm/_C.so", "vllm/notes.txt"
OLD, NEW, NEWER = (b"\0" + word * (3 << 20) for word in (b"old.", b"new.", b"next"))


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path, {**FILES, LIBRARY: OLD})
    toy.add("overlay", holds={LIBRARY: NEW, NOTES: "text\n"})
    return toy


def bare(toy):
    """As the controller sends it at first."""
    return replace(toy.selection(), uploads={})


def asked(step, *arguments):
    with pytest.raises(Refusal) as refusal:
        step(*arguments)
    return set(refusal.value.details["upload"])


def test_plan_needs_no_contents_and_a_run_asks_once_for_what_is_lacking(toy):
    before = stamps(toy.folder)
    plan = toy.patcher.plan(bare(toy))
    assert stamps(toy.folder) == before and len(json.dumps(plan.active()[0].stored())) < 1000
    assert asked(plan.diff) == {digest(b"text\n")}
    assert asked(toy.patcher.apply, bare(toy)) == {digest(NEW), digest(b"text\n")}
    assert toy.read(LIBRARY) == OLD
    done, _ = toy.patcher.apply(toy.selection())
    assert done.summary() == plan.summary() and "+text\n" in done.diff() and toy.read(LIBRARY) == NEW
    assert not toy.patcher.apply(bare(toy))[1]
    toy.add("overlay", holds={LIBRARY: NEW, NOTES: "other\n"})
    assert asked(toy.patcher.apply, bare(toy)) == {digest(b"other\n")}
    toy.revert()
    assert toy.contents() == release("1.0", {**FILES, LIBRARY: OLD})
    assert sum(map(len, contents(toy.state).values())) < 10_000


def test_small_files_travel_as_one(toy):
    toy.add("overlay", holds={LIBRARY: NEW, NOTES: "text\n", "vllm/empty": "", "vllm/more": "more"})
    there = write(toy.folder / "there", {"other": ""})
    sent = send(toy.selection().uploads, lambda path, name: str(shutil.copy(path, there / name)))
    toy.patcher.apply(replace(bare(toy), uploads=sent))
    assert [toy.read(path) for path in (LIBRARY, NOTES, "vllm/empty", "vllm/more")] == [NEW, b"text\n", b"", b"more"]
    assert len(contents(there)) == 1 + 2


def test_generation_does_not_depend_on_how_the_files_travel(toy, monkeypatch):
    by_hash = toy.patcher.plan(bare(toy)).generation
    monkeypatch.setattr(f"{Sources.__module__.rpartition('.')[0]}.folder.MAX_INLINE_BYTES", 1 << 30)
    assert toy.patcher.apply(bare(toy))[0].generation == by_hash  # as the first release stored it
    monkeypatch.undo()
    assert not toy.patcher.apply(bare(toy))[0].changed_paths()


def test_file_that_the_site_copied_by_hand_does_not_travel(toy):
    write(toy.site, {LIBRARY: NEW, NOTES: "text\n"})
    assert toy.patcher.apply(bare(toy))[0].statuses["overlay"].state == "satisfied"


def test_plan_asks_only_for_the_small_files_when_an_edit_reads_one(toy):
    toy.add("limit", set_limit(2))
    toy.add("overlay", holds={LIBRARY: NEW, CORE: "OWN = 1\nLIMIT = 1\n"})
    assert asked(toy.patcher.plan, bare(toy)) == {digest(b"OWN = 1\nLIMIT = 1\n")}
    toy.apply()
    assert toy.read(CORE) == b"OWN = 1\nLIMIT = 2\n"


def test_rollback_and_a_reinstall_need_no_controller(toy):
    earlier = toy.patcher.stored(toy.patcher.apply(toy.selection())[0])
    toy.patcher.store.save("releases", {"sets": earlier})
    toy.add("overlay", holds={LIBRARY: NEWER})
    toy.apply()
    write(toy.site, {LIBRARY: OLD})
    toy.patcher.apply(KEEP)
    assert toy.read(LIBRARY) == NEWER
    saved = (toy.state / "objects" / digest(NEW)).rename(toy.folder / "away")
    with pytest.raises(Refusal, match="no longer has a file of overlay"):
        toy.patcher.plan(toy.patcher.restoring(earlier))
    saved.rename(toy.state / "objects" / digest(NEW))
    toy.patcher.apply(toy.patcher.restoring(earlier))
    assert (toy.read(LIBRARY), toy.read(NOTES)) == (NEW, b"text\n")


def test_file_that_changes_on_its_way_is_not_installed(toy):
    selection = toy.selection()
    write(toy.patches / "overlay", {LIBRARY: NEWER})
    with pytest.raises(Refusal, match="changed on their way"):
        toy.patcher.apply(selection)
    assert toy.read(LIBRARY) == OLD and not contents(toy.state / "objects")


def test_hand_edit_of_a_large_file_is_drift(toy):
    toy.apply()
    write(toy.site, {LIBRARY: NEWER})
    assert f"Someone edited {LIBRARY}" in toy.refusal()
    toy.apply(force=True)
    assert (toy.read(LIBRARY), list(contents(toy.state / "hand-edits").values())) == (NEW, [NEWER])


def test_no_large_file_is_held_in_memory(toy):
    tracemalloc.start()
    try:
        for step in (toy.apply, toy.apply, toy.revert):
            step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(NEW) / 2


def test_patch_past_the_limit_is_refused_unread(toy):
    os.truncate(toy.patches / "overlay" / LIBRARY, (1 << 30) + 1)
    assert "at most 10000 files and 1 GiB" in toy.refusal()


def test_workers_share_a_hash_until_the_file_changes(toy):
    path = toy.patches / "overlay" / LIBRARY
    assert [Sources(toy.folder / "memo").add(path) for _ in range(2)] == [digest(NEW)] * 2
    path.write_bytes(NEWER + b"!")
    assert Sources(toy.folder / "memo").add(path) == digest(NEWER + b"!")


def test_build_context_drops_the_files_that_no_patch_names_any_more(tmp_path):
    first, second = ({"Dockerfile": build_context.HEADER.encode(), f"bi100-objects/{digest(x)}": x} for x in (NEW, OLD))
    assert [build_context.write(tmp_path, each, False) for each in (first, first, second)] == [True, False, True]
    assert contents(tmp_path) == second
