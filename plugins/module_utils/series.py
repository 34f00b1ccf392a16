"""Desired bytes = the originals + the selected patches, in order. Nothing here touches a disk."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Dict, Iterable, Mapping, Optional

from . import edits, syntax, versions
from .errors import Misfit, Refusal
from .patch import ENGINE, SITE, Patch, Place

Contents = Dict[str, Optional[bytes]]  # by path; None where there is no such file


@dataclass(frozen=True)
class Status:
    state: str
    reason: str = ""


def ordered(patches: Iterable[Patch]) -> list[Patch]:
    """A wheel, our patches by name, then the site's as it listed them; each after what it requires."""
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


def not_applicable(patch: Patch, reason: str) -> Status:
    if patch.asked:
        raise Refusal(
            f"{patch.name} was asked for, but {reason}. Leave it out of the selection.",
            patches={patch.name: {"state": "not_applicable", "reason": reason}},
        )
    return Status("not_applicable", reason)


def compute(originals: Contents, patches: Iterable[Patch], version: str) -> tuple[Contents, dict[str, Status]]:
    tree = dict(originals)
    statuses: dict[str, Status] = {}
    for patch in patches:
        reason = _unusable(patch, tree, version, statuses)
        if reason:
            statuses[patch.name] = not_applicable(patch, reason)
        elif patch.satisfied_if and _holds(patch, tree, patch.satisfied_if):
            statuses[patch.name] = Status("satisfied", f"the tree has {patch.satisfied_if}")
        else:
            before = dict(tree)
            _apply(patch, tree, version)
            statuses[patch.name] = Status("applied") if tree != before else Status("satisfied", "the tree has it")
            for path in patch.written_paths():
                if path.endswith(".py") and tree[path] != before[path]:
                    _compile(patch, path, tree[path] or b"")
    return tree, statuses


def _unusable(patch: Patch, tree: Contents, version: str, statuses: Mapping[str, Status]) -> str:
    if not versions.within(version, patch.versions):
        return f"it supports {patch.distribution} {patch.versions}, and this is {version}"
    for other in patch.requires:
        if other in statuses and statuses[other].state == "not_applicable":
            return f"it requires {other}, which doesn't apply"
    if patch.applies_if and not _holds(patch, tree, patch.applies_if):
        return f"the tree lacks {patch.applies_if}"
    return ""


def _misfit(patch: Patch, path: str, cause: object) -> Refusal:
    return Refusal(
        f"{patch.name} does not fit {path}: {cause}. Leave the patch out of the selection, or adapt a copy of it.",
        patches={patch.name: {"state": "drifted", "reason": f"{path}: {cause}"}},
    )


def _holds(patch: Patch, tree: Contents, condition: Place) -> bool:
    try:
        return edits.exists(tree[condition.file], condition)
    except Misfit as misfit:
        raise _misfit(patch, condition.file, misfit) from None


def _apply(patch: Patch, tree: Contents, version: str) -> None:
    for addition in patch.files:
        if not (addition.keep_existing and tree[addition.dest] is not None):
            tree[addition.dest] = addition.data
    for edit in patch.edits:
        if (
            not versions.within(version, edit.versions)
            or (edit.when and not _holds(patch, tree, edit.when))
            or (edit.unless and _holds(patch, tree, edit.unless))
        ):
            continue
        path = edit.place.file
        source = tree[path]
        if source is None:
            raise _misfit(patch, path, "there is no such file")
        try:
            tree[path] = edits.apply(source, edit)
        except Misfit as misfit:
            raise _misfit(patch, path, misfit) from None


def _compile(patch: Patch, path: str, source: bytes) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise _misfit(patch, path, f"with the patch, {syntax.unparsable(error)}") from None
