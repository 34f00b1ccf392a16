"""Desired bytes = the originals + the selected patches, in order. Nothing here touches a disk."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, Iterable, Mapping, Sequence

from .._base.disk import Data, whole
from .._base.errors import Misfit, Refusal
from . import edits, hunks, syntax, versions
from .effects import Rules
from .records import ENGINE, IF_INSIDE, SITE, Contents, Edit, Note, Patch, Place

_INSERTING = ("before", "after", "first_inside", "prepend", "append")


@dataclass(frozen=True)
class Status:
    state: str
    reason: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Status:
        return cls(data["state"], data["reason"], tuple(data.get("notes", ())))

    def dump(self) -> dict[str, Any]:
        return {"state": self.state, "reason": self.reason, **({"notes": list(self.notes)} if self.notes else {})}


def ordered(patches: Iterable[Patch]) -> list[Patch]:
    """The engine's wheel, our patches by name, then the site's as it listed them; each after what it requires."""
    ranked = sorted(patches, key=lambda p: (p.family != ENGINE, p.family == SITE, "" if p.family == SITE else p.name))
    by_name = {patch.name: patch for patch in ranked}
    done: dict[str, Patch] = {}

    def visit(patch: Patch, chain: tuple[str, ...]) -> None:
        if patch.name in chain:
            raise Refusal(f"Patches require each other: {' -> '.join((*chain, patch.name))}.")
        for other in patch.conflicts:
            if other in by_name:
                raise Refusal(f"{patch.name} conflicts with {other}. Select only one of them.")
        for other in patch.requires:
            if other not in by_name:
                raise Refusal(f"{patch.name} requires {other}. Keep both, or remove both.")
            if other not in done:
                visit(by_name[other], (*chain, patch.name))
        done.setdefault(patch.name, patch)

    for patch in ranked:
        visit(patch, ())
    return list(done.values())


def _way_out(patch: Patch, unusable: bool = False) -> str:
    if not patch.origin and patch.family == SITE:  # one that the node stores, and that this run doesn't bring
        return "Run patch.yml, which replaces the node's whole set."
    if not patch.origin:
        return "Set bi100_patches without it and those that require it, or put an adapted copy in bi100_patch_dirs."
    if patch.wheel:
        return f"Check bi100_python and bi100_env, or leave {patch.origin} out."
    if unusable and not patch.origin.endswith("/patch.yml"):  # a diff, for a package that isn't there
        return f"{IF_INSIDE} Or give this node a bi100_patch_dirs without {patch.origin}."
    remedy = f"Set `optional: true` in {patch.origin}" if unusable else f"Adapt {patch.origin}"
    return f"{remedy}, or give this node a bi100_patch_dirs without it."


def _way_to_release(patch: Patch) -> str:
    wanted = f"{patch.distribution} {patch.versions}".strip()
    return (
        f"If the patch was made for a wheel, this release lacks it: put a wheel of {wanted} in a folder of "
        f"bi100_patch_dirs. Otherwise adapt {patch.origin}, or give this node a bi100_patch_dirs without it."
    )


def not_applicable(patch: Patch, reason: str, version: str | None) -> Status:
    """Return the status of a patch that has no use here, or refuse one that was asked for.

    `version` is that of the patch's package, or None where that isn't installed.
    """
    if patch.asked:
        lacks_release = version is None or not versions.within(version, patch.versions)
        needs_wheel = lacks_release and patch.origin.endswith("/patch.yml")
        way_out = _way_to_release(patch) if needs_wheel else _way_out(patch, unusable=True)
        raise Refusal(
            f"{patch.name} was asked for, but {reason}. {way_out}",
            patches={patch.name: {"state": "not_applicable", "reason": reason}},
        )
    return Status("not_applicable", reason)


def compute(originals: Contents, patches: Sequence[Patch], version: str) -> tuple[Contents, dict[str, Status]]:
    overlays = _overlays(originals, patches, version)
    ahead = {path: data for files in overlays.values() for path, data in files.items()}
    tree = {**originals, **ahead}
    statuses: dict[str, Status] = {}
    history: dict[str, list[tuple[Patch, Data | None]]] = {}
    for patch in patches:
        skipped = None if patch.name in overlays else _skipped(patch, tree, version, statuses)
        before = dict(tree)
        if not skipped:
            _add(patch, tree, ahead)
            added = dict(tree)
            _edit(patch, tree, version, patches)
            for path in sorted(path for path in patch.edited_paths() if tree[path] != added[path]):
                history.setdefault(path, []).append((patch, tree[path]))
        changed = tree != before or any(ahead[path] != originals[path] for path in overlays.get(patch.name, ()))
        status = skipped or (Status("applied") if changed else Status("satisfied", "the tree has it"))
        notes = (note.say for note in patch.notes if status.state != "not_applicable" and _due(patch, before, note))
        statuses[patch.name] = replace(status, notes=tuple(notes))
    for path, steps in history.items():
        if path.endswith(".py"):
            _compile(path, steps)
    return tree, statuses


def _overlays(originals: Contents, patches: Sequence[Patch], version: str) -> dict[str, Contents]:
    """By patch, the whole files that would wipe out an earlier patch's edits. They go in ahead of all edits."""
    overlays = {}
    edited: set[str] = set()
    for patch in patches:
        files = {path: data for path, data in patch.whole_files().items() if path in edited}
        if files and not _skipped(patch, originals, version, {}):
            overlays[patch.name] = files
        edited |= patch.edited_paths()
    return overlays


def _skipped(patch: Patch, tree: Contents, version: str, statuses: Mapping[str, Status]) -> Status | None:
    reason = _unusable(patch, tree, version, statuses)
    if reason:
        return not_applicable(patch, reason, version)
    had = (condition for condition in patch.satisfied_if if _holds(patch, tree, condition))
    return next((Status("satisfied", f"the tree has {condition}") for condition in had), None)


def _unusable(patch: Patch, tree: Contents, version: str, statuses: Mapping[str, Status]) -> str:
    if not versions.within(version, patch.versions):
        return f"it supports {patch.distribution} {patch.versions}, and this is {version}"
    for other in patch.requires:
        if other in statuses and statuses[other].state == "not_applicable":
            return f"it requires {other}, which doesn't apply"
    return next((f"the tree lacks {each}" for each in patch.applies_if if not _holds(patch, tree, each)), "")


def _misfit(patch: Patch, path: str, cause: object) -> Refusal:
    return Refusal(
        f"{patch.name} does not fit {path}: {cause}. {_way_out(patch)}",
        patches={patch.name: {"state": "drifted", "reason": f"{path}: {cause}"}},
    )


def _holds(patch: Patch, tree: Contents, condition: Place) -> bool:
    try:
        return edits.exists(tree[condition.file], condition)
    except Misfit as misfit:
        raise _misfit(patch, condition.file, misfit) from None


def _due(patch: Patch, tree: Contents, guarded: Edit | Note) -> bool:
    holds = functools.partial(_holds, patch, tree)
    return all(map(holds, guarded.when)) and not any(map(holds, guarded.unless))


def _add(patch: Patch, tree: Contents, ahead: Contents) -> None:
    for addition in patch.files:
        if addition.dest not in ahead and not (addition.keep_existing and tree[addition.dest] is not None):
            tree[addition.dest] = addition.data


def _edit(patch: Patch, tree: Contents, version: str, patches: Sequence[Patch]) -> None:
    for diff in patch.diffs:
        try:
            tree.update(hunks.apply(tree, diff))
        except Misfit as misfit:
            raise _misfit(patch, diff.new or diff.old, misfit) from None
    for edit in patch.edits:
        if not versions.within(version, edit.versions) or not _due(patch, tree, edit):
            continue
        path = edit.place.file
        source = tree[path]
        if source is None:
            raise _misfit(patch, path, "there is no such file")
        inserted = [e.code for each in patches for e in each.edits if e.place.file == path and e.action in _INSERTING]
        try:
            tree[path] = edits.apply(whole(source), edit, Rules(patch.rules, inserted))
        except Misfit as misfit:
            raise _misfit(patch, path, misfit) from None


def _compile(path: str, steps: Sequence[tuple[Patch, Data | None]]) -> None:
    """Check what the last patch left. If that is broken, blame the patch after which it never compiled again."""
    refusal = None
    for patch, source in reversed(steps):
        try:
            syntax.check(whole(source), path)
            break
        except Misfit as misfit:
            refusal = _misfit(patch, path, f"with the patch, {misfit}")
    if refusal:
        raise refusal
