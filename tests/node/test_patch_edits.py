"""Every kind of edit: what it writes, that it sees its own result, and when it refuses."""

import pytest
import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching import series, versions
from ansible_collections.bi100.fleet.plugins.module_utils._patching.records import Patch
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.folder import PatchFolder

FILE = "vllm/a.py"

# The edit, a file, and the file afterwards.
EDITS = {
    "before": ("calls: a.b, before: x()", "if c:\n    y = a.b(\n1)\n", "if c:\n    x()\n    y = a.b(\n1)\n"),
    "before a decorator": ("statement: 'def f():', before: x()", "@d\ndef f():\n  1\n", "x()\n@d\ndef f():\n  1\n"),
    "after": ("assigns: a, after: b = 2", "a, z = (1,\n 2)  # 中\nc\n", "a, z = (1,\n 2)  # 中\nb = 2\nc\n"),
    "after joined statements": ("assigns: a, after: f()", "z = 0; a = 1; c = 2\n", "z = 0; a = 1; c = 2\nf()\n"),
    "after the last": (
        "assigns: a, last: true, after: a = 9",
        "a = 0\nif c:\n    a = 1\nelse:\n    a = 2\nf(a)\n",
        "a = 0\nif c:\n    a = 1\nelse:\n    a = 2\na = 9\nf(a)\n",
    ),
    "replace": ("statement: a = (1), replace: a = 2", "if c:\n\ta=1\n", "if c:\n\ta = 2\n"),
    "replace by what matches too": ("assigns: a, replace: a = 2", "a = 1\n", "a = 2\n"),
    "replace text": ("text: '1', replace: 1 + 1", "a = 1\n", "a = 1 + 1\n"),
    "replace text in a scope": ("in: f, text: '1', replace: '2'", "1\ndef f():\n  1\n", "1\ndef f():\n  2\n"),
    "wrap": (
        "calls: f, wrap: t('x')",
        "a = f('''\n  text''',\n      1)\n",
        "with t('x'):\n    a = f('''\n  text''',\n          1)\n",
    ),
    "wrap every": (
        "calls: f, every: true, wrap: t()",
        "with t():\n    f(1)\nf(2)\nif c:\n    f(3)\n",
        "with t():\n    f(1)\nwith t():\n    f(2)\nif c:\n    with t():\n        f(3)\n",
    ),
    "first inside an elif": (
        "statement: 'if b:', first_inside: x = 1",
        "if a:\n  pass\nelif b:\n  pass\n",
        "if a:\n  pass\nelif b:\n  x = 1\n  pass\n",
    ),
    "prepend": (
        "prepend: import x",
        '"""Doc."""\nfrom __future__ import annotations\nimport y\n',
        '"""Doc."""\nfrom __future__ import annotations\nimport x\nimport y\n',
    ),
    "prepend what ends the function too": (
        "in: f, prepend: return None",
        "def f():\n  a = 1\n  return None\n",
        "def f():\n  return None\n  a = 1\n  return None\n",
    ),
    "prepend what comes too late": ("prepend: a = 1", "f(a)\na = 1\n", "a = 1\nf(a)\na = 1\n"),
    "append a call that comes earlier too": ("append: sync()", "sync()\nf()\n", "sync()\nf()\nsync()\n"),
    "append what has changed since": ("append: b = a", "b = a\na = 2\n", "b = a\na = 2\nb = a\n"),
    "before, with a reading that is old": (
        "calls: g, before: t = c()",
        "t = c()\nf()\ng()\n",
        "t = c()\nf()\nt = c()\ng()\n",
    ),
    "after, with a call further down": ("calls: f, after: s()", "f()\ng()\ns()\n", "f()\ns()\ng()\ns()\n"),
    "first inside, with a way out between": (
        "statement: 'while c:', first_inside: x.y = 0",
        "while c:\n  if d: break\n  x.y = 0\n",
        "while c:\n  x.y = 0\n  if d: break\n  x.y = 0\n",
    ),
    "prepend to an empty file": ("prepend: import x", "", "import x\n"),
    "prepend to a method under an if": (
        "in: A.f, prepend: x()",
        "def f(): 0\nif c:\n  class A:\n    def f():\n      'doc'\n      y\n",
        "def f(): 0\nif c:\n  class A:\n    def f():\n      'doc'\n      x()\n      y\n",
    ),
    "append": ("append: from a import b", "# from a import b\n", "# from a import b\nfrom a import b\n"),
    "append to a class": ("in: A, append: b = 1", "class A:\n  a = 1\nc\n", "class A:\n  a = 1\n  b = 1\nc\n"),
    "add parameter": ("in: f, add_parameter: b=1", "def f(a=')'): 0\n", "def f(a=')', b=1): 0\n"),
    "add the first parameter": ("in: f, add_parameter: b=1", "def f() -> (int): 0\n", "def f(b=1) -> (int): 0\n"),
    "add parameter before kwargs": ("in: f, add_parameter: b=1", "def f(a, **k): 0\n", "def f(a, b=1, **k): 0\n"),
    "add parameter on its own line": (
        "in: f, add_parameter: b=1",
        "def f(\n    a,  # )\n): 0\n",
        "def f(\n    a,  # )\n    b=1,\n): 0\n",
    ),
    "when": ("append: x, when: {in: f, parameter: a}", "def f(a): 0\n", "def f(a): 0\nx\n"),
    "when all": ("append: x, when: [{text: a}, {text: b}], unless: [{text: c}]", "a, b\n", "a, b\nx\n"),
    "calls only": ("append: x, when: {in: f, calls_only: [a.b, c]}", "def f(): a.b()\n", "def f(): a.b()\nx\n"),
    "versions": ("append: x, versions: '>=1,<1.1'", "", "x\n"),
}


@pytest.fixture
def compute(tmp_path):
    def compute(edit, source, **keys):
        edits = [yaml.safe_load(f"{{file: {FILE}, {edit}}}")]
        (tmp_path / "patch.yml").write_text(yaml.safe_dump({"package": "vllm", "edits": edits, **keys}))
        patch = Patch.load(PatchFolder(tmp_path, "site").render({}))
        tree, statuses = series.compute({FILE: source.encode()}, [patch], "1.0.post1+corex")
        return tree[FILE].decode(), statuses[patch.name].state

    return compute


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", EDITS)
def test_edit_is_applied_and_then_satisfied(compute, name, newline):
    edit, before, after = EDITS[name]
    before, after = (text.replace("\n", newline if before else "\n") for text in (before, after))
    assert compute(edit, before) == (after, "applied")
    assert compute(edit, after) == (after, "satisfied")


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        ("calls: f, after: a = g('x')", 'f()\nh()\na = g(\n    "x",  # by hand\n)\n'),
        ("prepend: import b", "import a\nx = 1\nimport b\n"),
        ("append: import b", "import b\nb.f()\n"),
        ("append: register(f)", "def f(): 0\nregister(f)\ndef g(): f()\n"),
        ("calls: f, wrap: t()", "with u(), t():\n  if c:\n    f()\n"),
        ("in: f, add_parameter: b=1", "def f(*, b=2): 0\n"),
        ("in: f, allow_parameters: [a, b]", "def f(a): 0\n"),
        ("append: x, when: {calls: f}", "g(f)\n"),
        ("append: x, unless: {text: note}", "# note\n"),
        ("append: x, when: [{text: a}, {text: b}]", "a\n"),
        ("append: x, unless: [{text: a}, {text: b}]", "b\n"),
        ("append: x, when: {in: f, calls_only: [a.b]}", "def f():\n  if c:\n    return a.b(own())\n"),
        ("append: x, versions: '>1'", ""),
    ],
)
def test_edit_that_is_needless_is_satisfied(compute, edit, source):
    assert compute(edit, source) == (source, "satisfied")


def test_code_that_a_later_statement_undoes_does_not_satisfy(compute):
    assert compute("calls: f, after: a = 1", "f()\na = 1\na = 2\n") == ("f()\na = 1\na = 1\na = 2\n", "applied")


def test_edits_that_meet_at_one_place_see_their_own_result(compute):
    edits = [{"file": FILE, "calls": "f", "after": code} for code in ("a()", "b()")]
    assert compute("", "f()\n", edits=edits) == ("f()\nb()\na()\n", "applied")
    assert compute("", "f()\nb()\na()\n", edits=edits) == ("f()\nb()\na()\n", "satisfied")


def test_stored_edit_of_format_1_gives_the_bytes_that_it_gave_then():
    edit = {"place": {"file": FILE}, "action": "prepend", "code": "s()"}
    patch = Patch.load({"name": "p", "family": "site", "package": "vllm", "distribution": "vllm", "edits": [edit]})
    assert series.compute({FILE: b"f()\ns()\n"}, [patch], "1.0")[0] == {FILE: b"f()\ns()\n"}


def test_conditions_of_the_whole_patch(compute):
    condition = {"file": FILE, "in": "f"}
    assert compute("append: x", "", applies_if=condition) == ("", "not_applicable")
    assert compute("append: x", "def f(): 0\n", satisfied_if=condition) == ("def f(): 0\n", "satisfied")
    both = [{"file": FILE, "in": "g"}, condition]
    assert compute("append: x", "def f(): 0\n", applies_if=both)[1] == "not_applicable"
    assert compute("append: x", "def f(): 0\n", satisfied_if=both)[1] == "satisfied"


@pytest.mark.parametrize(
    ("edit", "source", "message"),
    [
        ("calls: f, before: x", "# f()\n'f()'\ng.f()\n", "a statement that calls `f`, and found none"),
        ("calls: f, every: true, wrap: t()", "g()\n", "found none"),
        ("in: f, append: x", "def f(): 0\ndef f(): 1\n", "`f`, and found 2, at lines 1, 2"),
        ("text: a, replace: b", "a\na\n", "the text `a`, and found 2"),
        ("calls: f, wrap: t()", "f(); g()\n", "line 1 shares its line"),
        ("calls: f, after: x", "if c: f()\n", "line 1 shares its line"),
        ("calls: f, every: true, wrap: t()", "if a:\n  0\nelif f():\n  0\n", "line 3 is an elif"),
        ("calls: f, first_inside: x", "f()\n", "opens no block"),
        ("in: A, add_parameter: b", "class A: 0\n", "A is not a function"),
        ("in: f, allow_parameters: [a]", "def f(a, **more): 0\n", "unknown parameter `more`"),
    ],
)
def test_edit_without_one_place_is_refused(compute, edit, source, message):
    with pytest.raises(Refusal, match=f"does not fit {FILE}: .*{message}"):
        compute(edit, source)


@pytest.mark.parametrize(
    ("version", "wanted", "fits"),
    [
        ("0.6.3.post1", "==0.6.3", True),
        ("0.10", ">0.9", True),
        ("1.0.0", "!=1", False),
        ("0.6.4", ">=0.6,<0.6.4", False),
    ],
)
def test_version_ranges(version, wanted, fits):
    assert versions.within(version, wanted) == fits
