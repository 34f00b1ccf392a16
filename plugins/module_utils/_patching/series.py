"""Compute the desired files by applying the selected patches to the originals, in order. Nothing here touches a disk.

A `tree` here is a mapping from paths to contents, and `site` marks the user's own patches.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Iterable, Mapping, Sequence

from .._base.disk import Data, whole
from .._base.errors import Misfit, Refusal
from . import edits, hunks, syntax, versions
from .effects import Rules
from .records import ENGINE, IF_INSIDE, SITE, Contents, Edit, Location, Note, Patch

_INSERTING = ("before", "after", "first_inside", "prepend", "append")


@dataclass(frozen=True)
class Status:
    """What became of one patch in one install."""

    state: str  # applied, satisfied (the files have the change already), not_applicable or absent
    reason: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Status:
        return cls(data["state"], data["reason"], tuple(data.get("notes", ())))

    def dump(self) -> dict[str, Any]:
        data: dict[str, Any] = {"state": self.state, "reason": self.reason}
        if self.notes:
            data["notes"] = list(self.notes)
        return data


def ordered(patches: Iterable[Patch]) -> list[Patch]:
    """Return the patches in the order of their `_rank`, each after those that it requires. Refuses a conflict."""
    ranked = sorted(patches, key=_rank)
    by_name = {patch.name: patch for patch in ranked}
    done: dict[str, Patch] = {}

    def visit(patch: Patch, chain: tuple[str, ...]) -> None:
        """Add a patch to `done`, after all that it requires.

        `chain` has the patches that led here, so that a cycle can be found and reported.
        """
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
        visit(patch, chain=())
    return list(done.values())


def _rank(patch: Patch) -> tuple[int, str]:
    """Return a key that sorts the engine's wheel first, then our patches by name, then the site's as it listed them."""
    if patch.family == ENGINE:
        return 0, patch.name
    if patch.family == SITE:
        return 2, ""
    return 1, patch.name


def _advice(patch: Patch, unusable: bool = False) -> str:
    """Return what to do about a patch that doesn't fit, or that is `unusable` on this node."""
    # A user's patch that is stored on the node, and not part of this request.
    if not patch.origin and patch.family == SITE:
        return "Run patch.yml, which replaces the node's whole set."
    if not patch.origin:
        return "Set bi100_patches without it and those that require it, or put an adapted copy in bi100_patch_dirs."
    if patch.wheel:
        return f"Check bi100_python and bi100_env, or leave {patch.origin} out."
    if unusable and not patch.origin.endswith("/patch.yml"):  # a diff, for a package that isn't there
        return f"{IF_INSIDE} Or give this node a bi100_patch_dirs without {patch.origin}."
    remedy = f"Set `optional: true` in {patch.origin}" if unusable else f"Adapt {patch.origin}"
    return f"{remedy}, or give this node a bi100_patch_dirs without it."


def _advice_for_other_release(patch: Patch) -> str:
    """Return what to do about a site's patch that was made for another release of its package."""
    wanted = f"{patch.distribution} {patch.versions}".strip()
    return (
        f"If the patch was made for a wheel, this release lacks it: put a wheel of {wanted} in a folder of "
        f"bi100_patch_dirs. Otherwise adapt {patch.origin}, or give this node a bi100_patch_dirs without it."
    )


def not_applicable(patch: Patch, reason: str, version: str | None) -> Status:
    """Return the status of a patch that doesn't apply to this install. If the user chose it, refuse instead.

    `version` is that of the patch's package, or None where that isn't installed.
    """
    if patch.asked:
        lacks_release = version is None or not versions.within(version, patch.versions)
        needs_wheel = lacks_release and patch.origin.endswith("/patch.yml")
        advice = _advice_for_other_release(patch) if needs_wheel else _advice(patch, unusable=True)
        raise Refusal(
            f"{patch.name} was asked for, but {reason}. {advice}",
            patches={patch.name: {"state": "not_applicable", "reason": reason}},
        )
    return Status("not_applicable", reason)


def compute(originals: Contents, patches: Sequence[Patch], version: str) -> tuple[Contents, dict[str, Status]]:
    """Return the files with the patches applied in order, and each patch's status. Refuses one that doesn't fit."""
    overlays = _overlays(originals, patches, version)
    overlaid = {path: data for files in overlays.values() for path, data in files.items()}
    tree = {**originals, **overlaid}
    statuses: dict[str, Status] = {}
    history: dict[str, list[tuple[Patch, Data | None]]] = {}  # by path, the contents after each patch that edited it
    for patch in patches:
        before = dict(tree)
        status = None if patch.name in overlays else _status_if_skipped(patch, tree, version, statuses)
        if status is None:
            _add_files(patch, tree, overlaid)
            unedited = dict(tree)
            _edit(patch, tree, version, patches)
            for path in sorted(patch.edited_paths()):
                if tree[path] != unedited[path]:
                    history.setdefault(path, []).append((patch, tree[path]))
            own_overlays = overlays.get(patch.name, ())
            changed = tree != before or any(overlaid[path] != originals[path] for path in own_overlays)
            status = Status("applied") if changed else Status("satisfied", "the tree has it")
        if status.state != "not_applicable":
            notes = tuple(note.say for note in patch.notes if _conditions_hold(patch, before, note))
            status = replace(status, notes=notes)
        statuses[patch.name] = status
    for path, steps in history.items():
        if path.endswith(".py"):
            _check_compiles(path, steps)
    return tree, statuses


def _overlays(originals: Contents, patches: Sequence[Patch], version: str) -> dict[str, Contents]:
    """Return, by patch, the whole files that would overwrite a file which an earlier patch edits.

    `compute` puts these in place before it applies any patch, so that the edits are made in them and aren't lost.
    """
    overlays = {}
    edited: set[str] = set()
    for patch in patches:
        files = {path: data for path, data in patch.whole_files().items() if path in edited}
        if files and not _status_if_skipped(patch, originals, version, statuses={}):
            overlays[patch.name] = files
        edited |= patch.edited_paths()
    return overlays


def _status_if_skipped(patch: Patch, tree: Contents, version: str, statuses: Mapping[str, Status]) -> Status | None:
    """Return the status of a patch that is unusable or needless here, or None for one that is to be applied."""
    reason = _why_unusable(patch, tree, version, statuses)
    if reason:
        return not_applicable(patch, reason, version)
    for condition in patch.satisfied_if:
        if _holds(patch, tree, condition):
            return Status("satisfied", f"the tree has {condition}")
    return None


def _why_unusable(patch: Patch, tree: Contents, version: str, statuses: Mapping[str, Status]) -> str:
    """Return why the patch has no use in this tree, or an empty text if it has one."""
    if not versions.within(version, patch.versions):
        return f"it supports {patch.distribution} {patch.versions}, and this is {version}"
    for other in patch.requires:
        if other in statuses and statuses[other].state == "not_applicable":
            return f"it requires {other}, which doesn't apply"
    for condition in patch.applies_if:
        if not _holds(patch, tree, condition):
            return f"the tree lacks {condition}"
    return ""


def _misfit(patch: Patch, path: str, cause: object) -> Refusal:
    return Refusal(
        f"{patch.name} does not fit {path}: {cause}. {_advice(patch)}",
        patches={patch.name: {"state": "drifted", "reason": f"{path}: {cause}"}},
    )


def _holds(patch: Patch, tree: Contents, condition: Location) -> bool:
    try:
        return edits.exists(tree[condition.file], condition)
    except Misfit as misfit:
        raise _misfit(patch, condition.file, misfit) from None


def _conditions_hold(patch: Patch, tree: Contents, guarded: Edit | Note) -> bool:
    """Return whether all of `when` and none of `unless` hold in the tree."""
    if not all(_holds(patch, tree, condition) for condition in guarded.when):
        return False
    return not any(_holds(patch, tree, condition) for condition in guarded.unless)


def _add_files(patch: Patch, tree: Contents, overlaid: Contents) -> None:
    """Put the patch's whole files into the tree, except those in `overlaid`, which were put there at the start."""
    for addition in patch.files:
        if addition.dest in overlaid:
            continue
        if addition.keep_existing and tree[addition.dest] is not None:
            continue
        tree[addition.dest] = addition.data


def _edit(patch: Patch, tree: Contents, version: str, patches: Sequence[Patch]) -> None:
    """Apply the patch's diffs and edits to the tree, in place. `patches` are all the selected patches."""
    for diff in patch.diffs:
        try:
            tree.update(hunks.apply(tree, diff))
        except Misfit as misfit:
            raise _misfit(patch, diff.new or diff.old, misfit) from None
    for edit in patch.edits:
        if not versions.within(version, edit.versions) or not _conditions_hold(patch, tree, edit):
            continue
        path = edit.place.file
        source = tree[path]
        if source is None:
            raise _misfit(patch, path, "there is no such file")
        rules = Rules(patch.rules, _inserted_code(patches, path))
        try:
            tree[path] = edits.apply(whole(source), edit, rules)
        except Misfit as misfit:
            raise _misfit(patch, path, misfit) from None


def _inserted_code(patches: Sequence[Patch], path: str) -> list[str]:
    """Return the code that the patches' edits insert into one file."""
    all_edits = (edit for patch in patches for edit in patch.edits)
    return [edit.code for edit in all_edits if edit.place.file == path and edit.action in _INSERTING]


def _check_compiles(path: str, steps: Sequence[tuple[Patch, Data | None]]) -> None:
    """Refuse a file that doesn't compile after the last patch.

    `steps` has its contents after each patch that edited it. The refusal names the first patch from which on it stayed
    broken.
    """
    refusal = None
    for patch, source in reversed(steps):
        try:
            syntax.check(whole(source), path)
            break
        except Misfit as misfit:
            refusal = _misfit(patch, path, f"with the patch, {misfit}")
    if refusal:
        raise refusal
