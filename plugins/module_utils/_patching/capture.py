"""Find what was changed by hand in an installed package, so that it can be saved as a patch.

A file that our patches manage is compared with what we wrote. Any other is compared with its hash in pip's RECORD.
"""

from __future__ import annotations

import base64
import difflib
import re
from fnmatch import fnmatch
from typing import Any, Iterator, Mapping, Sequence

from .._base import disk
from .._base.errors import Misfit, Refusal
from .._base.machine import answer
from .._base.store import digest
from . import hunks
from .installs import recorded_hashes
from .patcher import Patcher, Selection
from .records import SITE, Contents, FileDiff, Hunk
from .tree import Tree, content

MAX_BYTES = 64 << 20

# Runs in the engine's interpreter, which sees the install even inside a container. It prints the hash of each file in
# the package, and the files of other packages that differ from their RECORD or are Python files missing from it. Of
# another package's file above 1 MiB, it compares only the size.
_LIST = r"""
import sys
sys.path.pop(0)
import base64, csv, glob, hashlib, json, os
site, package = sys.argv[1:]

def walk(top):
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - {"__pycache__", ".git"}
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in names))

def sha256(path):
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            digest.update(chunk)
    return digest

def unvouched(path, rows):
    if not rows:
        return path.endswith(".py")
    if os.path.getsize(path) > 1 << 20:
        return not any(size in ("", str(os.path.getsize(path))) for _, size in rows)
    digest = sha256(path).digest()
    actual = ["sha256=" + form for form in (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())]
    return not any(recorded in actual or not recorded.startswith("sha256=") for recorded, _ in rows)

others = []
debians = "/usr/lib/python3/dist-packages"  # whose packagers strip and edit files after their RECORD is written
for folder in sorted({os.path.realpath(entry) for entry in sys.path} - {debians} | {os.path.realpath(site)}):
    listed = {}
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        for row in csv.reader(open(record, encoding="utf-8", errors="replace")):
            if len(row) == 3:
                listed.setdefault(row[0], []).append(row[1:])
    for top in {name.partition("/")[0] for name in listed if "/" in name} - {package}:
        for path in walk(os.path.join(folder, top)) if top.isidentifier() else ():
            if os.access(path, os.R_OK) and unvouched(path, listed.get(os.path.relpath(path, folder))):
                others.append(os.path.relpath(path, folder))
files = {os.path.relpath(path, site): sha256(path).hexdigest() for path in walk(os.path.join(site, package))}
print("\nBI100", json.dumps([files, others]))
"""


def hand_edits(patcher: Patcher, package: str, distribution: str, ignore: Sequence[str]) -> dict[str, Any]:
    """Return the hand edits in a package as the parts of a patch. Refuse if they exceed `MAX_BYTES`.

    `diff` has the edits to managed text files, and `files` has every other changed file whole, or None if it was
    deleted. Both are in Base64. `paths` lists all of them, and `requires` the patches that must be applied first.
    `others` names the files that were edited in other packages, by package.
    """
    plan = patcher.plan(Selection(families=(), unpatched=(package, distribution)), force=True)
    tree = next((candidate for candidate in plan.trees if candidate.install.package == package), None)
    if tree is None:
        raise Refusal(f"{patcher.interpreter.python} can't import {package}. Check bi100_capture_package.")
    if plan.interrupted or tree.lost:
        raise Refusal("The node's patches were interrupted or lost. Run patch.yml first.")
    python = patcher.interpreter.python
    context = patcher.interpreter.context
    done = patcher.machine.run([python, "-B", "-c", _LIST, tree.install.site, package], context, timeout=600)
    present_hashes, differing_from_record = answer(done, f"Can't list {tree.install.root}")
    whole = _differing_from_release(patcher, tree, present_hashes, ignore)
    diffs = {}
    for path in tree.edited:
        old = tree.desired[path]
        new = content(tree.present[path])
        if old and new and max(len(old), len(new)) <= MAX_BYTES and b"\0" not in disk.whole(old) + disk.whole(new):
            diffs[path] = b"".join(unified(path, disk.whole(old), disk.whole(new)))
        else:
            whole[path] = new
    if sum(len(data or b"") for data in whole.values()) > MAX_BYTES:
        largest = max(whole, key=lambda path: len(whole[path] or b""))
        raise Refusal(
            f"The changed files hold more than {MAX_BYTES >> 20} MiB, and {largest} is the largest. "
            "Leave some out with bi100_capture_ignore."
        )
    paths = {*whole, *diffs}
    present_files = patcher.machine.read(f"{tree.install.site}/{path}" for path in whole)
    return {
        "distribution": distribution,
        "version": tree.version,
        "paths": sorted(paths),
        "files": {
            path: None if data is None else base64.b64encode(disk.whole(data)).decode() for path, data in whole.items()
        },
        "executable": [path for path, file in zip(whole, present_files.values()) if file and file.mode & 0o100],
        "diff": base64.b64encode(b"".join(diffs.values())).decode(),
        "requires": _requires(tree, paths),
        "others": _others(plan.trees, package, differing_from_record, ignore),
    }


def _others(trees: Sequence[Tree], package: str, paths: Sequence[str], ignore: Sequence[str]) -> dict[str, list[str]]:
    """Return the files of other packages that were edited by hand, by package."""
    patched = {path for tree in trees for path in tree.managed()}
    others: dict[str, list[str]] = {}
    edited_since_patched = {path for tree in trees for path in tree.edited}
    for path in sorted((set(paths) - patched) | edited_since_patched):
        if not path.startswith(f"{package}/") and not any(fnmatch(path, pattern) for pattern in ignore):
            others.setdefault(path.partition("/")[0], []).append(path)
    return others


def _differing_from_release(
    patcher: Patcher, tree: Tree, present: Mapping[str, str], ignore: Sequence[str]
) -> Contents:
    """Return the whole contents of the files that differ from the installed release.

    No diff can be made, because RECORD has only hashes. For a file that our patches manage, we compare and return the
    saved original, since the patches will be applied on top of it again. `present` has each file's current hash.
    """
    site = tree.install.site
    package = tree.install.package
    released = recorded_hashes(tree.desired[tree.record])
    if not released:
        raise Refusal(f"{tree.install.info} has no RECORD, so nothing tells which files were changed.")

    active = [patch for patch in tree.patches if tree.statuses[patch.name].state != "not_applicable"]
    # With a wheel, a managed file's saved original belongs to the earlier release, and so can't be compared.
    has_wheel = any(patch.wheel for patch in active)
    replaced_by_patches = {path for patch in active for path in (patch.stamp, *patch.whole_files())}
    managed = set(tree.managed())
    originals = {path: content(tree.originals[path]) for path in managed}
    hashes = {**dict.fromkeys(released), **present, **{path: digest(data) for path, data in originals.items()}}
    changed = sorted(
        path
        for path, actual in hashes.items()
        if path.startswith(f"{package}/")
        and released.get(path) not in (actual, "")
        and path not in replaced_by_patches
        and not (has_wheel and path in managed)
        and not any(fnmatch(path, pattern) for pattern in ("*.pyc", *ignore))
    )
    files = patcher.machine.read(f"{site}/{path}" for path in changed)
    return {path: originals.get(path, content(files[f"{site}/{path}"])) for path in changed}


def _requires(tree: Tree, paths: set[str]) -> list[str]:
    """Return the patches that must be applied before the captured one.

    Those are the patches that write any of `paths`, and all of the user's patches that come before the last of them, so
    that the user's order is preserved.
    """
    applicable = [patch for patch in tree.patches if tree.statuses[patch.name].state != "not_applicable"]
    active = [patch for patch in applicable if not patch.wheel]
    beneath = [index for index, patch in enumerate(active) if patch.written_paths() & paths]
    last = max(beneath, default=-1)
    return [
        patch.name for index, patch in enumerate(active) if index in beneath or (patch.family == SITE and index < last)
    ]


def unified(path: str, old: bytes, new: bytes) -> Iterator[bytes]:
    """Yield the lines of a unified diff, with enough context for each hunk to match in only one place.

    The context grows until the diff applies correctly both with and without its line numbers.
    """
    context = 3
    while True:
        lines = difflib.diff_bytes(difflib.unified_diff, hunks.split(old), hunks.split(new), n=context)
        body = list(lines)[2:]
        starts = [index for index, line in enumerate(body) if line.startswith(b"@@")]
        spans = zip(starts, [*starts[1:], len(body)])
        unplaced = [
            Hunk(line=0, lines=[line.decode("latin-1") for line in body[start + 1 : stop]]) for start, stop in spans
        ]
        placed = [
            hunk._replace(start=int(re.findall(rb"\d+", body[index])[0])) for hunk, index in zip(unplaced, starts)
        ]
        try:
            diffs = (FileDiff(path, path, unplaced), FileDiff(path, path, placed))
            if all(hunks.apply({path: old}, diff) == {path: new} for diff in diffs):
                break
        except Misfit:
            pass
        if context > len(old):
            raise Refusal(f"No diff can describe the edit to {path}. Put the whole file in a patch folder.")
        context *= 4
    yield f"--- a/{path}\n+++ b/{path}\n".encode()
    yield from (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in body)
