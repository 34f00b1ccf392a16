"""Faults that people who patch installed packages have met. Crashes and full disks are in test_patch_crashes.py."""

import ast
import os
import shutil
import stat
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP, Selection
from ansible_collections.bi100.fleet.plugins.module_utils._patching.records import Addition

from tests.support import patching
from tests.support.toy import CORE, FILES, UTIL, Toy, contents, release, set_limit, stamps, write

EXTRA = "vllm/extra/more.py"


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    toy.add("limit", set_limit(2), holds={EXTRA: "MORE = 1\n"})
    return toy


def reinstall(toy, version, files):
    """As pip does it: the files that RECORD lists go, and all others stay."""
    (info,) = toy.site.glob("*.dist-info")
    for line in (info / "RECORD").read_text().splitlines():
        (toy.site / line.partition(",")[0]).unlink()
    info.rmdir()
    write(toy.site, release(version, files))


def test_second_run_writes_nothing(toy):
    assert toy.apply() == {"limit": "applied"}
    before = stamps(toy.folder)
    plan, wrote = toy.patcher.apply(toy.selection())
    assert (wrote, plan.changed_paths(), plan.generation) == (False, [], plan.current)
    assert stamps(toy.folder) == before


def test_notes_see_the_tree_beneath_the_patch_and_are_said_on_every_run(toy):
    notes = [{"say": f"Was {n}.", "when": {"file": CORE, "statement": f"LIMIT = {n}"}} for n in (1, 2)]
    toy.add("limit", set_limit(2), notes=[*notes, {"say": "No name.", "unless": {"file": UTIL, "assigns": "NAME"}}])
    for selection in (toy.selection(), toy.selection(), KEEP):
        plan, _ = toy.patcher.apply(selection)
        assert plan.notes() == ["limit: Was 1."]
        assert plan.summary()["patches"] == {"limit": {"state": "applied", "reason": ""}}


def test_plan_writes_nothing_and_predicts_the_run(toy):
    before = stamps(toy.folder)
    plan = toy.patcher.plan(toy.selection())
    assert stamps(toy.folder) == before
    assert "-LIMIT = 1\n+LIMIT = 2\n" in plan.diff()
    assert toy.patcher.apply(toy.selection())[0].summary() == plan.summary()


def test_patch_edited_added_or_dropped_gives_the_bytes_of_a_fresh_tree(toy):
    toy.apply()
    toy.add("limit", set_limit(3))
    toy.add("name", {"file": UTIL, "append": "X = 1"})
    toy.apply()
    named = {**release("1.0", FILES), UTIL: FILES[UTIL] + b"X = 1\n"}
    assert toy.contents() == {**named, CORE: FILES[CORE].replace(b"= 1", b"= 3")}
    assert not (toy.site / EXTRA).parent.exists()
    toy.drop("limit")
    assert toy.apply() == {"limit": "absent", "name": "applied"}
    assert toy.contents() == named


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("OTHER = 1\n", "looked for a statement that assigns `NAME`, and found none"),
        ("NAME = 1\nNAME = 2\n", "looked for a statement that assigns `NAME`, and found 2, at lines 1, 2"),
        ("NAME = 1\ndef (\n", "it doesn't parse under Python"),
    ],
    ids=["no place", "two places", "target does not parse"],
)
def test_one_edit_of_many_misfits_and_nothing_is_written(toy, source, cause):
    write(toy.site, {UTIL: source})
    toy.add("name", {"file": CORE, "append": "X = 1"}, {"file": UTIL, "assigns": "NAME", "after": "X = 1"})
    assert toy.refusal().startswith(f"name does not fit {UTIL}: {cause}")
    assert contents(toy.state) == {}


def test_result_that_does_not_compile_names_the_patch_that_broke_it(toy):
    toy.add("middle", {"file": CORE, "append": "return 1"})
    toy.add("next", {"file": CORE, "append": "X = 1"})
    assert toy.refusal().startswith(f"middle does not fit {CORE}: with the patch, it doesn't parse")


@pytest.mark.parametrize(
    ("source", "patched"),
    [
        (b"A = 0\r\nLIMIT = 1\r\nB = 0\r\n", b"A = 0\r\nLIMIT = 2\r\nB = 0\r\nX = 1\r\n"),
        (b"A = 0  \n \t\nLIMIT = 1\nB = 0\t\n", b"A = 0  \n \t\nLIMIT = 2\nB = 0\t\nX = 1\n"),
        (b"LIMIT = 1\nB = 0", b"LIMIT = 2\nB = 0\nX = 1\n"),
        (b"\xef\xbb\xbfLIMIT = 1\n\x0c\nB = 0\r\n", b"\xef\xbb\xbfLIMIT = 2\n\x0c\nB = 0\r\nX = 1\n"),
        (b"# coding: gbk\n# \xd6\xd0\nLIMIT = 1\n", b"# coding: gbk\n# \xd6\xd0\nLIMIT = 2\nX = 1\n"),
    ],
    ids=["CRLF", "trailing blanks", "no final newline", "BOM and mixed line ends", "GBK"],
)
def test_untouched_lines_keep_their_bytes_and_revert_is_exact(toy, source, patched):
    before = contents(write(toy.site, {CORE: source}))
    toy.add("limit", set_limit(2), {"file": CORE, "append": "X = 1"})
    toy.apply()
    assert toy.read(CORE) == patched
    toy.drop("limit")  # a revert needs no patch files
    toy.revert()
    assert toy.contents() == before


def test_hard_link_into_a_package_cache_is_unchanged(toy):
    os.link(toy.site / CORE, toy.folder / "cached")
    toy.apply()
    assert (toy.folder / "cached").read_bytes() == FILES[CORE] != toy.read(CORE)


def test_owner_and_mode_are_kept(toy):
    owner = (os.getuid(), os.getgid()) if os.getuid() else (4321, 4322)
    for path in (CORE, "vllm"):
        os.chown(toy.site / path, *owner)
    (toy.site / CORE).chmod(0o440)

    def described(path):
        info = (toy.site / path).stat()
        return (info.st_uid, info.st_gid), stat.S_IMODE(info.st_mode)

    umask = os.umask(0o077)
    try:
        toy.apply()
    finally:
        os.umask(umask)
    assert [described(path) for path in (CORE, EXTRA, "vllm/extra")] == [(owner, m) for m in (0o440, 0o644, 0o755)]
    toy.revert()
    assert described(CORE) == (owner, 0o440)


def test_target_reached_through_a_link_stays_a_link(toy):
    real = toy.folder / "real.py"
    (toy.site / CORE).rename(real)
    (toy.site / CORE).symlink_to(real)
    toy.apply()
    assert (toy.site / CORE).is_symlink() and b"LIMIT = 2" in real.read_bytes()
    toy.revert()
    assert (toy.site / CORE).is_symlink() and real.read_bytes() == FILES[CORE]


def test_one_tree_under_two_names_is_patched_once(toy):
    (toy.folder / "lib").symlink_to("site")
    toy.apply()
    other = patching.patcher(toy.folder / "lib", toy.state)
    assert not other.apply(toy.selection())[1]
    other.apply(Selection())
    assert toy.contents() == release("1.0", FILES)


@pytest.mark.parametrize("elsewhere", [False, True], ids=["in __pycache__", "under PYTHONPYCACHEPREFIX"])
def test_cached_bytecode_never_hides_the_new_source(toy, elsewhere):
    env = {"PYTHONPYCACHEPREFIX": str(toy.folder / "cache")} if elsewhere else {}
    seen = [toy.evaluate("core.LIMIT", **env)]
    assert list(toy.folder.rglob("core.*.pyc"))
    for step in (toy.apply, toy.revert):  # within a second, and the file keeps its size
        step()
        seen.append(toy.evaluate("core.LIMIT", **env))
    assert seen == ["1", "2", "1"]


@pytest.mark.parametrize("patch_again", [True, False])
@pytest.mark.parametrize(
    ("version", "files"),
    [
        ("1.0", FILES),
        ("1.0", {**FILES, CORE: FILES[CORE] + b"REBUILT = True\n"}),
        ("2.0", {**FILES, CORE: b"NEW = True\nLIMIT = 1\n", EXTRA: b"THEIRS = True\n"}),
    ],
    ids=["reinstalled", "rebuilt", "upgraded"],
)
def test_package_reinstalled_or_upgraded_gives_new_originals(toy, version, files, patch_again):
    toy.apply()
    reinstall(toy, version, files)
    assert CORE in toy.patcher.plan(KEEP).summary()["lost"]
    if patch_again:
        assert toy.apply() == {"limit": "applied"}
        assert toy.read(CORE) == files[CORE].replace(b"LIMIT = 1", b"LIMIT = 2")
    toy.revert()
    assert toy.contents() == release(version, files)


def test_old_original_is_not_forced_over_an_upgrade_that_was_then_edited(toy):
    toy.apply()
    reinstall(toy, "2.0", {**FILES, CORE: b"NEW = True\nLIMIT = 1\n"})
    write(toy.site, {CORE: "NEW = False\nLIMIT = 1\n"})
    toy.revert(force=True)
    assert toy.read(CORE) == b"NEW = False\nLIMIT = 1\n"


def test_stored_patch_falls_out_of_use_after_an_upgrade(toy):
    toy.add("limit", set_limit(2), holds={EXTRA: "MORE = 1\n"}, versions="<2")
    toy.apply()
    reinstall(toy, "2.0", FILES)
    assert "limit was asked for, but it supports vllm <2, and this is 2.0" in toy.refusal()
    assert toy.patcher.apply(KEEP)[0].statuses["limit"].state == "not_applicable"
    assert toy.contents() == release("2.0", FILES)


@pytest.mark.parametrize("path", [CORE, EXTRA])
def test_managed_file_edited_by_hand_is_refused_with_a_diff_and_force_saves_it(toy, path):
    toy.apply()
    patched = toy.contents()
    write(toy.site, {path: patched[path] + b"HOTFIX = 1\n"})
    for settings in ({}, {"patch_state": "absent", "patches": None}):
        message = toy.refusal(**settings)
        assert f"Someone edited {path}" in message and "\n+HOTFIX = 1\n" in message
    toy.apply(force=True)
    assert toy.contents() == patched
    assert list(contents(toy.state / "hand-edits").values()) == [patched[path] + b"HOTFIX = 1\n"]


def test_hand_edit_that_a_new_patch_also_makes_is_no_drift(toy):
    toy.apply()
    write(toy.site, {CORE: toy.read(CORE) + b"HOTFIX = 1\n"})
    toy.add("more", {"file": CORE, "append": "HOTFIX = 1"})
    assert toy.apply() == {"limit": "applied", "more": "applied"}
    toy.revert()
    assert toy.read(CORE) == FILES[CORE]


def test_hand_edit_of_a_whole_file_that_the_tree_had_already_is_drift(toy):
    toy.add("same", holds={UTIL: FILES[UTIL]})
    assert toy.apply()["same"] == "satisfied"
    write(toy.site, {UTIL: "NAME = 'mine'\n"})
    assert f"Someone edited {UTIL}" in toy.refusal()


def test_of_two_installs_the_one_that_the_service_imports_is_patched(toy):
    second = write(toy.folder / "second", release("1.0", FILES))
    patching.patcher(f"{second}:{toy.site}", toy.state).apply(toy.selection())
    assert b"LIMIT = 2" in (second / CORE).read_bytes()
    assert toy.contents() == release("1.0", FILES)


def test_package_folder_in_the_working_directory_is_named(toy):
    work = write(toy.folder / "work", {**FILES, "os.py": "raise SystemExit('shadowed')"})
    with pytest.raises(Refusal, match=f"imports vllm from {work}/vllm.* hides the install that {toy.site}/vllm-1.0"):
        patching.patcher(toy.site, toy.state, work).apply(toy.selection())
    (work / "vllm/__init__.py").unlink()  # now it hides nothing
    patching.patcher(toy.site, toy.state, work).apply(toy.selection())
    assert b"LIMIT = 2" in toy.read(CORE)


def test_metadata_of_a_package_with_a_longer_name_is_not_taken(toy):
    write(toy.site, {"vllm_flash_attn-9.0.dist-info/METADATA": "Version: 9.0\n"})
    assert toy.patcher.plan(toy.selection()).summary()["installs"]["vllm"]["version"] == "1.0"


def test_missing_package_names_the_settings(toy):
    shutil.rmtree(toy.site / "vllm")
    refusal = toy.refusal()
    assert "can't import vllm with the service's environment. Check bi100_python" in refusal
    assert "bi100_patches" not in refusal


def test_a_node_without_vllm_is_told_to_name_its_patches(toy):
    shutil.rmtree(toy.site / "vllm")
    assert "with SGLang and has no vLLM, set bi100_patches" in toy.refusal(patches=None, patch_dirs=[])


@pytest.mark.parametrize("path", ["vllm/../x.py", "/etc/x.py", "torch/x.py", "vllm", "vllm_other/x.py"])
def test_path_outside_the_package_is_refused_by_controller_and_node(toy, path):
    (patch,) = toy.selection().patches
    with pytest.raises(Refusal, match="outside the package"):
        toy.patcher.apply(Selection([replace(patch, files=(Addition(path, b""),))]))
    toy.add("limit", {"file": path, "append": "X = 1"})
    assert "outside the package" in toy.refusal()


def test_path_outside_the_package_through_a_link_is_refused(toy):
    (toy.folder / "outside").mkdir()
    (toy.site / "vllm/extra").symlink_to(toy.folder / "outside")
    assert f"{EXTRA} leads through a link to outside the package" in toy.refusal()


def test_file_where_the_tree_has_a_folder_is_refused(toy):
    (toy.site / EXTRA).mkdir(parents=True)
    assert f"takes {toy.site / EXTRA} for a file" in toy.refusal()


def test_setting_with_quotes_newlines_or_braces_stays_text_in_python(toy):
    value = {"a\"'": "\"\"\"'''\nimport os\\\r{{ 7 * 7 }} {% raw %} 中\u2028"}
    toy.add("text", holds={"vllm/text.py.j2": "{{ bi100_note }}\n"})
    toy.apply(note=value)
    assert ast.literal_eval(toy.read("vllm/text.py").decode()) == value


def test_whole_file_of_a_later_patch_goes_under_the_edits_of_an_earlier_one(toy):
    toy.add("overlay", holds={CORE: "MODEL = 'ours'\nLIMIT = 1\n"})
    assert toy.apply() == {"limit": "applied", "overlay": "applied"}
    assert toy.read(CORE) == b"MODEL = 'ours'\nLIMIT = 2\n"
    toy.revert()
    assert toy.read(CORE) == FILES[CORE]
