"""A site's own diffs, as the real tools write them."""

import os
import random
import shutil
import subprocess

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Misfit, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching import capture, hunks, series
from ansible_collections.bi100.fleet.plugins.module_utils._patching.records import FileDiff, Hunk, Patch
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.diff import PatchDiff

from tests.support.toy import UTIL, Toy, contents, release, write


def lines(name, count=30):
    return "".join(f"{name}_{number} = {number}\n" for number in range(count)).encode()


LONG = "vllm/long.py"
OLD = {
    "vllm/__init__.py": b"",
    LONG: lines("a"),
    "vllm/gone.py": lines("gone", 3),
    "vllm/moved.py": lines("moved"),
    "vllm/renamed.py": lines("renamed"),
    "vllm/gains newline.py": b"a = 1\nb = 2",
    "vllm/loses_newline.py": b"a = 1\n\nb = 2\n",
    "vllm/windows.py": b"a = 1\r\nb = 2\r\n",
    "vllm/说明.txt": b"-- dashes\n\xd6\xd0\rsame line\n",
}
NEW = {
    "vllm/__init__.py": b"import os\n",
    LONG: lines("a").replace(b"a_5 = 5\n", b"a_5 = 50\nmore = 1\n").replace(b"a_20 = 20\n", b"") + b"end = 1\n",
    "vllm/sub/new.py": b"new = 1",
    "vllm/sub/moved.py": lines("moved").replace(b"= 9\n", b"= 90\n"),
    "vllm/sub/renamed.py": lines("renamed"),
    "vllm/gains newline.py": b"a = 1\nb = 2\n",
    "vllm/loses_newline.py": b"a = 1\n\nb = 3",
    "vllm/windows.py": b"a = 1\r\nb = 3\r\n",
    "vllm/说明.txt": b"++ pluses\n\xd6\xd0\rsame line\n",
}
GIT = "git -c user.name=Test -c user.email=test@example.invalid"
STAGED = f"cp -r a w; cd w; git init -q; git add .; {GIT} commit -qm Old; rm -r vllm; cp -r ../b/vllm .; git add -A"
TOOLS = {
    "git diff": f"{STAGED}; git diff --cached -M",
    "git diff --no-prefix": f"{STAGED}; git diff --cached --no-renames --no-prefix",
    "git format-patch": f"{STAGED}; {GIT} commit -qm New -m '- a list\n--- and dashes'; git format-patch -1 --stdout",
    "diff -ruN": "TZ=EST5 diff -ruN a b || true",
    "diff -ruN beside the package": "mv a/vllm vllm.orig; mv b/vllm .; diff -ruN vllm.orig vllm || true",
    "diff -ruN with absolute paths": 'diff -ruN "$PWD/a/vllm" "$PWD/b/vllm" || true',
    "quilt": """cp -r a vllm; cd vllm; { quilt new fix.patch
        for side in ../a ../b; do (cd $side; find vllm -type f -print0) | xargs -0 quilt add || true; done
        rm -r vllm; cp -r ../b/vllm .; quilt refresh; } >&2; cat patches/fix.patch""",
}


@pytest.fixture(scope="module")
def diffs(tmp_path_factory):
    made = {}
    for tool, command in TOOLS.items():
        if not shutil.which(tool.split()[0]):
            continue
        folder = tmp_path_factory.mktemp("tool")
        write(folder / "a", OLD)
        write(folder / "b", NEW)
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
        made[tool] = subprocess.check_output(["sh", "-ec", command], cwd=folder, env=env)
    return made


@pytest.fixture
def compute(tmp_path):
    def compute(diff, files):
        (tmp_path / "fix.diff").write_bytes(diff)
        patch = Patch.load(PatchDiff(tmp_path / "fix.diff", {"vllm": "vllm"}).render({}))
        tree, statuses = series.compute({**dict.fromkeys(patch.paths()), **files}, [patch], "1.0")
        return {path: data for path, data in tree.items() if data is not None}, statuses["fix"].state

    return compute


@pytest.mark.parametrize("tool", TOOLS)
def test_diff_applies_is_then_satisfied_and_reverts(tmp_path, diffs, compute, tool):
    if tool not in diffs:
        pytest.skip(f"needs {tool.split()[0]}")
    toy = Toy(tmp_path / "node", OLD)
    before = toy.contents()
    write(toy.patches, {"fix.patch": diffs[tool]})
    assert toy.apply() == {"fix": "applied"}
    assert {f"vllm/{path}": data for path, data in contents(toy.site / "vllm").items()} == NEW
    assert compute(diffs[tool], NEW) == (NEW, "satisfied")
    toy.revert()
    assert toy.contents() == before == release("1.0", OLD)


@pytest.mark.parametrize(
    "save",
    [
        lambda diff: diff.replace(b"\n", b"\r\n"),
        lambda diff: b"\xef\xbb\xbf" + diff,
        lambda diff: diff.replace(b"\n \n", b"\n\n").rstrip(b"\n"),
    ],
    ids=["CRLF", "BOM", "trimmed"],
)
def test_diff_as_an_editor_saves_it(diffs, compute, save):
    assert compute(save(diffs["git diff"]), OLD) == (NEW, "applied")


def test_added_lines_take_the_line_ends_of_the_target(diffs, compute):
    def swapped(files):
        return {
            **files,
            LONG: files[LONG].replace(b"\n", b"\r\n"),
            "vllm/windows.py": files["vllm/windows.py"].replace(b"\r", b""),
        }

    assert compute(diffs["git diff"], swapped(OLD)) == (swapped(NEW), "applied")
    assert compute(diffs["git diff"], swapped(NEW)) == (swapped(NEW), "satisfied")


def test_hunks_may_move(diffs, compute):
    def moved(files):
        return {**files, LONG: lines("top", 100) + files[LONG].replace(b"a_12 =", b"\n\na_12 =") + b"import ours\n"}

    assert compute(diffs["diff -ruN"], moved(OLD)) == (moved(NEW), "applied")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {LONG: OLD[LONG].replace(b"a_2 = 2", b"a_2 =  2")},
            r"long.py: .* hunk at line \d+ of the diff, and found none",
        ),
        ({LONG: lines("top", 10) + OLD[LONG] * 2}, "long.py: .* should be at line 3, and can be those at 13 or 43"),
        ({LONG: None}, "long.py: there is no such file"),
        ({"vllm/gone.py": b"mine = 1\n"}, "gone.py: the diff deletes it, but it has other contents"),
        ({"vllm/sub/new.py": b"mine = 1\n"}, "new.py: the diff creates it, but it is there"),
        ({"vllm/sub/moved.py": b"mine = 1\n"}, "moved.py: the diff moves vllm/moved.py onto it"),
    ],
)
def test_context_must_match_exactly_and_in_one_clear_place(diffs, compute, files, message):
    with pytest.raises(Refusal, match=message):
        compute(diffs["git diff"], {**OLD, **files})


BODY = b"    a = 1\n    b = 2\n    c = 3\n%s    d = 4\n    e = 5\n    return e\n"
TWIN = b"--- a/vllm/long.py\n+++ b/vllm/long.py\n@@ -9,6 +9,7 @@\n" + (BODY % b"+ seen()\n").replace(b"   ", b"    ")


def twins(first=b"", second=b""):
    return {LONG: b"def f():\n" + BODY % first + b"def g():\n" + BODY % second}


def test_twin_is_neither_edited_nor_taken_for_the_change(compute):
    diff, seen = TWIN.replace(b"+ seen", b"+    seen"), b"    seen()\n"
    for first in (b"", seen):
        assert compute(diff, twins(first))[1] == "applied"
        assert compute(diff, twins(first, seen)) == (twins(first, seen), "satisfied")
        assert compute(diff, twins(first))[0] == twins(first, seen)


def test_stored_hunk_of_format_1_has_no_line_and_must_match_once():
    diff = FileDiff(LONG, LONG, [Hunk(3, [" a\n", "+b\n"])])
    assert [hunks.apply({LONG: old}, diff) for old in (b"x\na\n", b"x\na\nb\n")] == [{LONG: b"x\na\nb\n"}] * 2
    with pytest.raises(Misfit, match="found 2, at lines 1, 2"):
        hunks.apply({LONG: b"a\na\n"}, diff)


def test_hunk_that_changed_only_blanks_which_an_editor_then_trimmed(compute):
    diff = b"--- a/vllm/long.py\n+++ b/vllm/long.py\n@@ -1,3 +1,3 @@\n a\n-\n+\n b\n"
    assert compute(diff, {LONG: b"a\n\nb\n"}) == ({LONG: b"a\n\nb\n"}, "satisfied")


def test_removal_without_context_never_takes_a_twin(compute):
    diff = b"--- a/vllm/long.py\n+++ b/vllm/long.py\n@@ -1 +0,0 @@\n-f()\n"
    assert compute(diff, {LONG: b"f()\ng()\nf()\n"}) == ({LONG: b"g()\nf()\n"}, "applied")
    with pytest.raises(Refusal, match="no context to tell"):
        compute(diff, {LONG: b"g()\nf()\n"})


def test_hunk_that_needs_fuzz_shows_the_nearest_place(diffs, compute):
    nearest = "nearest place starts at line 3. At line 8 the file has `a_7 = 70`, and the diff expects `a_7 = 7`"
    with pytest.raises(Refusal, match=nearest):
        compute(diffs["git diff"], {**OLD, LONG: OLD[LONG].replace(b"a_7 = 7", b"a_7 = 70")})


def test_series_from_a_whole_repository_applies_and_names_what_it_leaves_out(tmp_path):
    toy, warnings = Toy(tmp_path / "node", OLD), []
    beside = ["tests/vllm/a.py", *(f"examples/{n}.py" for n in range(4)), "requirements/a.txt", "csrc/k.cu", "setup.py"]
    write(tmp_path / "a", OLD)
    write(tmp_path / "b", {**OLD, UTIL: "NEW = 1\n", **dict.fromkeys(beside, "x = 1\n"), "docs/a.png": b"\0\1"})
    script = f"""{STAGED}; cp -r ../b/* .; chmod +x vllm/long.py; ln -s a.png docs/link; git add -A
        {GIT} commit -qm New; echo more >> setup.py; {GIT} commit -qam Setup
        {GIT} format-patch -q -2 --cover-letter -o {toy.patches}"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    before = toy.contents()
    assert toy.apply() == {"0001-New": "applied"}
    assert toy.contents() == {**before, UTIL: b"NEW = 1\n"}
    assert toy.patcher.plan(toy.selection()).notes() == [
        "0001-New: Left out of the diff: 4 files in examples/, csrc/k.cu, docs/a.png, docs/link, requirements/a.txt, "
        "setup.py, tests/vllm/a.py, the mode of vllm/long.py. Nothing is compiled on a node."
    ]
    catalog.available([toy.patches], warnings.append)
    assert [each.rpartition("/")[2] for each in warnings] == [
        "0000-cover-letter.patch is left out: it is a cover letter.",
        "0002-Setup.patch is left out: it changes no installed file.",
    ]


@pytest.mark.parametrize("path", ["a.py", "attention/a.py"])
@pytest.mark.parametrize("said", ["series", "patch.yml"])
def test_diff_made_inside_the_package_applies_once_the_site_names_the_folder(tmp_path, path, said):
    toy = Toy(tmp_path, {**OLD, f"vllm/{path}": b"A = 1\n"})
    diff, folder = (
        f"--- before/{path}\n+++ after/{path}\n@@ -1 +1 @@\n-A = 1\n+A = 2\n",
        "package: vllm\ndiff: a.diff\n",
    )
    toy.add("other")
    if said == "series":
        write(toy.patches, {"fix.patch": diff})
        assert "`NAME -d vllm`" in toy.refusal()
        write(toy.patches, {"series": "fix.patch -d vllm\n"})
    else:
        write(toy.patches / "fix", {"a.diff": diff, "patch.yml": folder})
        assert "as `diff_directory: vllm`" in toy.refusal()
        write(toy.patches / "fix", {"patch.yml": f"{folder}diff_directory: vllm\n"})
    assert toy.apply()["fix"] == "applied" and toy.read(f"vllm/{path}") == b"A = 2\n"


def test_git_adds_an_executable_and_an_empty_file(tmp_path):
    toy = Toy(tmp_path)
    write(tmp_path / "w", {"vllm/run.sh": "true\n", "vllm/sub dir/__init__.py": ""})
    script = "chmod +x vllm/run.sh; git init -q; git add .; git diff --cached > ../patches/add.diff"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path / "w", check=True)
    toy.apply()
    assert toy.read("vllm/sub dir/__init__.py") == b"" and (toy.site / "vllm/run.sh").stat().st_mode & 0o111


def test_fuzzed_diff_is_applied_or_refused_with_its_place(diffs, compute, tmp_path):
    choose, samples, outcomes = random.Random(1), sorted(diffs.items()), []
    scraps = [b"", b"\\", b"\r", b"\0", b"\xff", b'"', b"../", b"/dev/null", b"@@ ", b"-", b"+", b"0", b"9" * 30, b"\n"]
    for _ in range(600):
        rows = choose.choice(samples)[1].splitlines(True)
        for _ in range(choose.randrange(1, 3)):
            at = choose.randrange(len(rows))
            row, cut = rows[at], choose.randrange(len(rows[at]) + 1)
            changed = row[:cut] + choose.choice(scraps) + row[cut + choose.randrange(4) :]
            rows[at : at + 1] = choose.choice([[], [row, row], [choose.choice(rows)], [changed], [changed]])
        try:
            tree, _ = compute(b"".join(rows[: choose.choice([None, None, None, at])]), OLD)
        except Refusal as refusal:
            place, _, _ = str(refusal).replace(f"{tmp_path}/fix.diff:", "").partition(":")
            outcomes.append("misfit" if place.startswith("fix does not fit vllm/") else int(place) > 0 and "malformed")
        else:
            assert all(path.startswith("vllm/") and ".." not in path.split("/") for path in tree)
            outcomes.append("applied")
    assert set(outcomes) == {"applied", "misfit", "malformed"}


def test_random_changes_survive_diff_and_capture(compute, tmp_path):
    """Few different lines, so that context repeats. A diff may be ambiguous, but never gives other bytes."""
    choose, path, applied = random.Random(2), "vllm/a.txt", 0
    rows = [b"a\n", b"b\n", b"\n", b"c\r\n", b"--- d\n", b"+++ e\n", b"@@ -1 +1 @@\n", b"\\ f\n"]
    for _ in range(120):
        before = choose.choices(rows, k=choose.randrange(1, 40))
        after = [each for row in before for each in choose.choices([[row], [], [row, rows[0]]], [20, 1, 1])[0]]
        old, new = (b"".join(side) + choose.choice([b"", b"", b"end"]) for side in (before, after))
        if old == new or not new:
            continue
        assert compute(b"".join(capture.unified(path, old, new)), {path: old}) == ({path: new}, "applied")
        write(tmp_path, {f"a/{path}": old, f"b/{path}": new})
        diff = subprocess.run([shutil.which("diff"), "-ru", "a", "b"], cwd=tmp_path, stdout=subprocess.PIPE).stdout
        try:
            assert compute(diff, {path: old}) == ({path: new}, "applied")
            applied += 1
            assert compute(diff, {path: new}) == ({path: new}, "satisfied")
        except Refusal as refusal:
            assert "can be those at" in str(refusal)
    assert applied > 90


def test_a_patch_folder_says_that_a_change_of_mode_is_left_out_of_its_diff(tmp_path):
    toy = Toy(tmp_path, {**OLD, "vllm/a.py": b"A = 1\n"})
    head = "diff --git a/vllm/a.py b/vllm/a.py\nold mode 100644\nnew mode 100755\n"
    diff = f"{head}--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-A = 1\n+A = 2\n"
    write(toy.patches / "fix", {"a.diff": diff, "patch.yml": "package: vllm\ndiff: a.diff\n"})
    assert toy.patcher.plan(toy.selection()).notes() == ["fix: Left out of the diff: the mode of vllm/a.py."]
