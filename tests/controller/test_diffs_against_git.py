"""Diffs of real vLLM files, whose kernels repeat whole passages, against what `git apply` makes of them."""

import random
import subprocess
from collections import Counter

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Misfit
from ansible_collections.bi100.fleet.plugins.module_utils._patching import hunks
from ansible_collections.bi100.fleet.plugins.module_utils._patching.records import Patch
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.diff import PatchDiff

from lab import releases, trees
from tests.support.toy import contents, write

FILES = ("attention/ops/prefix_prefill.py", "_custom_ops.py", "model_executor/layers/fused_moe/fused_moe.py")


def changed(lines, choose):
    """With up to three lines added, replaced, doubled or removed, now and then at an end of the file."""
    lines = list(lines)
    for _ in range(choose.choice([1, 1, 1, 2, 3])):
        at = choose.choice([0, len(lines) - 1, *(choose.randrange(len(lines)) for _ in range(20))])
        line, new = lines[at], choose.choice([b"new = 1\n", choose.choice(lines)])
        lines[at : at + 1] = choose.choice([[line, new], [new, line], [new], [line, line], []])
    return b"".join(lines)


def outcomes(folder, old, count):
    """How many of `count` changes end right, wrong or refused, on each kind of tree."""
    choose, counted = random.Random(1), Counter()
    news = {f"vllm/{number}.py": changed(hunks.split(old), choose) for number in range(count)}
    for side, files in (("a", dict.fromkeys(news, old)), ("b", news)):
        write(folder / side, files)
    git = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin", "GIT_CEILING_DIRECTORIES": str(folder)}}
    subprocess.run(
        "git diff --no-index --no-prefix a b > all.diff; cd a; git apply --whitespace=nowarn ../all.diff",
        shell=True,
        **git,
    )
    by_git = contents(folder / "a")
    assert by_git == news
    for diff in Patch.load(PatchDiff(folder / "all.diff", {"vllm": "vllm"}).render({})).diffs:
        new, top = by_git[diff.new], b"import ours\n" * choose.randrange(1, 12)
        moved = {"fresh, moved": old, "has it, moved": new}
        cases = {"fresh": (old, new), "has it": (new, new)}
        cases |= {kind: (top + tree + b"ours()\n", top + new + b"ours()\n") for kind, tree in moved.items()}
        for kind, (tree, wanted) in cases.items():
            try:
                counted[kind, "right" if hunks.apply({diff.new: tree}, diff) == {diff.new: wanted} else "wrong"] += 1
            except Misfit:
                counted[kind, "refused"] += 1
    return counted


@pytest.mark.parametrize("name", FILES)
def test_diff_gives_the_bytes_of_git_apply_once_or_is_refused(tmp_path, name):
    counted = outcomes(tmp_path, (releases.unpack("vllm", trees.VERSION) / "vllm" / name).read_bytes(), 100)
    assert not [kind for kind, outcome in counted if outcome == "wrong"], counted
    assert min(counted["fresh", "right"], counted["has it", "right"]) >= 95, counted
    assert min(counted["fresh, moved", "right"], counted["has it, moved", "right"]) >= 85, counted
