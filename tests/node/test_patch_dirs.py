"""What a folder of a site's patches may hold, and how each mistake in it is refused with file and line."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching import series
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog

from tests.support import patching
from tests.support.toy import UTIL, Toy, write

NAMES = "--- a/vllm/util.py\n+++ b/vllm/util.py\n"
PATCH = "package: vllm\n"
EDIT = PATCH + "edits:\n- file: vllm/a.py\n"


def rename(old, new):
    return f"{NAMES}@@ -1 +1 @@\n-NAME = '{old}'\n+NAME = '{new}'\n"


DIFF = rename("toy", "new")


def test_series_gives_the_order_and_the_rest_is_named(tmp_path):
    toy, warnings = Toy(tmp_path), []
    listing = "\ufeff# ours\r\nz.patch -p1\r\n\r\nmore/a b.diff  # second\r\n#off.patch\r\n"
    files = {"z.patch": DIFF, "more/a b.diff": rename("new", "newer"), "off.patch": "", "forgotten.patch": DIFF}
    write(toy.patches, {**files, "series": listing, "README.md": "", "x.patch.txt": DIFF, "b/patch.yml": PATCH})
    assert list(toy.apply()) == ["z", "a b", "b"]
    assert toy.read(UTIL) == b"NAME = 'newer'\n"
    catalog.available([toy.patches], warnings.append)
    assert [each.partition(" is left out")[0] for each in warnings] == [
        f"{toy.patches}/{name}" for name in ("forgotten.patch", "x.patch.txt")
    ]


def test_without_series_names_give_the_order(tmp_path):
    toy = Toy(tmp_path)
    write(toy.patches, {"0002-b.DIFF": rename("new", "newer"), "0001-a.patch": DIFF})
    assert toy.apply() == {"0001-a": "applied", "0002-b": "applied"}


def test_overlay_with_binary_files_and_templates(tmp_path):
    toy = Toy(tmp_path)
    before, binary = toy.contents(), bytes(range(256)) * 9
    document = f"{PATCH}files:\n- {{src: tree, dest: vllm/}}\n- {{src: chat, dest: vllm/chat, verbatim: yes}}\n"
    files = {"tree/lib/k.so": binary, "tree/util.py.j2": "NAME = {{ bi100_name }}\n", "tree/__pycache__/x.pyc": ""}
    write(toy.patches / "model", {**files, "chat/t.j2": "{{ messages }}", "patch.yml": document})
    toy.apply(name="q")
    assert toy.contents() == {
        **before,
        "vllm/lib/k.so": binary,
        UTIL: b"NAME = 'q'\n",
        "vllm/chat/t.j2": b"{{ messages }}",
    }
    toy.revert()
    assert toy.contents() == before


def test_copy_of_our_patch_takes_its_place_in_its_role(tmp_path):
    write(tmp_path, {"triton_import/patch.yml": PATCH + "versions: '>9'"})
    patches = patching.selection(family="triton_prefill", patch_dirs=[tmp_path]).patches
    assert [(patch.family, patch.versions) for patch in patches if patch.name == "triton_import"] == [
        ("triton_prefill", ">9")
    ]


def test_naming_a_role_does_not_insist_on_a_patch_that_is_for_some_builds_only():
    by_role = {patch.name: patch.asked for patch in patching.selection("triton_prefill").patches}
    assert (by_role["triton_tiles"], by_role["triton_import"]) == (False, True)
    assert all(patch.asked for patch in patching.selection("triton_tiles").patches)


@pytest.mark.parametrize(
    ("b", "message"), [("requires: [a]", "require each other: a -> b -> a"), ("conflicts: [a]", "b conflicts with a")]
)
def test_patches_that_cannot_be_ordered(tmp_path, b, message):
    write(tmp_path, {"a/patch.yml": PATCH + "requires: [b]", "b/patch.yml": PATCH + b})
    with pytest.raises(Refusal, match=message):
        series.ordered(patching.selection(patch_dirs=[tmp_path]).patches)


# A file, its text, the line that is named, and the cause.
MISTAKES = [
    ("p/patch.yml", "", 1, "empty"),
    ("p/patch.yml", PATCH + "edits: [\n", 3, "not valid YAML"),
    ("p/patch.yml", PATCH.encode() + b"description: \xd6\xd0\n", 2, "Save the file as UTF-8"),
    ("p/patch.yml", PATCH + "edit: []\n", 2, "Did you mean `edits`"),
    ("p/patch.yml", PATCH + PATCH, 2, "given twice"),
    ("p/patch.yml", "edits: []\n", 1, "`package` is missing"),
    ("p/patch.yml", PATCH + "format: 2\n", 2, "reads format 1"),
    ("p/patch.yml", PATCH + "versions: 0.6.3\n", 2, "followed by a release number"),
    ("p/patch.yml", PATCH + "edits: " + "[" * 99, 2, "nested more than"),
    ("p/patch.yml", PATCH + "edits: " + "[" * 99999, 2, " nest"),  # a newer libyaml refuses it first, in its own words
    ("p/patch.yml", EDIT + "  before: x\n", 3, "`before` needs one of"),
    ("p/patch.yml", EDIT + "  append: x = (\n", 4, "not valid Python"),
    ("p/patch.yml", EDIT + "  append: x\n  prepend: x\n", 3, "exactly one of"),
    ("p/patch.yml", EDIT + "  in: f\n  add_parameter: '#'\n", 5, "not valid Python"),
    ("p/patch.yml", PATCH + "files:\n- {src: ../../x, dest: vllm/x}\n", 3, "there is no"),
    ("p/patch.yml", PATCH + "diff: missing.diff\n", 2, "there is no"),
    ("a.diff", "", 1, "no unified diff"),
    ("a.diff", DIFF.encode("utf-16"), 1, "as UTF-8"),
    ("a.diff", "*** a/vllm/a.py\n--- b/vllm/a.py\n***************\n", 1, "no unified diff"),
    ("a.diff", DIFF.replace("@@ -", "\x1b[36m@@ -"), 1, "colour codes"),
    ("a.diff", NAMES + "-a\n", 3, "expected a hunk"),
    ("a.diff", "\n@@ -1 +1 @@\n-a\n+b\n", 2, "follows neither"),
    ("a.diff", NAMES + "@@ -1,2 +1,2 @@\n-a\n+b\nprose\n", 6, "hunk at line 3 doesn't have the lines"),
    ("a.diff", DIFF + "+more\n", 6, "hunk at line 3 has more lines"),
    ("a.diff", NAMES + "@@ -4,0 +5 @@\n+a\n", 3, "without -U0"),
    ("a.diff", DIFF + "Only in b/vllm: new.py\n", 6, "diff -ruN"),
    ("a.diff", DIFF + "Binary files a/vllm/k.so and b/vllm/k.so differ\n", 6, "binary file"),
    ("a.diff", "diff --git a/vllm/k b/vllm/k\nindex 1..2 100644\nGIT binary patch\n", 3, "binary file"),
    ("a.diff", "diff --git a/vllm/k b/vllm/k\nnew file mode 120000\n", 2, "a link"),
    ("a.diff", "diff --git a/vllm/k b/vllm/k\nindex 1..2\n", 1, "no change to this file"),
    (
        "a.diff",
        "--- /dev/null\n+++ b/vllm/k.so\n@@ -0,0 +1 @@\n+version https://git-lfs.github.com/spec/v1\n",
        1,
        "pointer",
    ),
    ("a.diff", DIFF.replace("vllm/util.py", "csrc/cache.cu"), 1, "only csrc/cache.cu, which no installed package has"),
    ("a.diff", "diff --git a/vllm/a.py b/tests/a.py\nrename from vllm/a.py\nrename to tests/a.py\n", 1, "outside the"),
    ("a.diff", DIFF + DIFF.replace("vllm/", "transformers/"), 6, "outside the package vllm"),
    ("a.diff", DIFF.replace("vllm/", "vllm/../"), 1, "outside the package vllm"),
    ("a.diff", DIFF.replace("vllm/", "../"), 1, "outside any package"),
    ("series", "\nmissing.patch\n", 2, "unknown patch `missing.patch`"),
    ("series", "ok.patch\nok.patch\n", 2, "listed twice"),
    ("series", "ok.patch -R\n", 1, "options are -pN and -d"),
    ("series", "ok.patch -d ../x\n", 1, "a package's folder"),
    ("series", "ok.patch\n".encode("utf-16"), 1, "UTF-8"),
]


def refusal(folder, files):
    write(folder, {"ok.patch": DIFF, **files})
    with pytest.raises(Refusal) as raised:
        patching.selection(patches=[], patch_dirs=[folder])
    return str(raised.value)


@pytest.mark.parametrize(("name", "text", "line", "cause"), MISTAKES, ids=[f"{m[0]}: {m[3]}" for m in MISTAKES])
def test_mistake_is_refused_with_file_and_line(tmp_path, name, text, line, cause):
    message = refusal(tmp_path, {name: text})
    assert message.startswith(f"{tmp_path / name}:{line}: ") and cause in message


@pytest.mark.parametrize(("name", "text"), [("a.py", "\ndef (\n"), ("a.j2", "\n{{ nothing }}"), ("a.j2", "\n{% if %}")])
def test_broken_file_of_a_patch_is_refused_with_its_line(tmp_path, name, text):
    document = f"{PATCH}files: [{{src: {name}, dest: vllm/a.py}}]"
    assert refusal(tmp_path, {"p/patch.yml": document, f"p/{name}": text}).startswith(f"{tmp_path}/p/{name}:2: ")


@pytest.mark.parametrize(
    ("name", "remedy"), [("patch.yaml", "Rename patch.yaml"), ("Patch.YML", "Rename"), ("a.py", "Write")]
)
def test_folder_without_patch_yml_is_not_ignored(tmp_path, name, remedy):
    assert f"{tmp_path}/p/patch.yml:1: there is no such file. {remedy}" in refusal(tmp_path, {f"p/{name}": PATCH})


def test_two_patches_with_one_name_are_refused(tmp_path):
    assert "are named ok" in refusal(tmp_path, {"ok/patch.yml": PATCH})
