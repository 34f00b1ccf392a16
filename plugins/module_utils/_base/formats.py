"""The format of each stored document, and the steps that bring an older one up to date when it is loaded."""

from __future__ import annotations

from typing import Any, Callable, Dict

from .errors import Refusal

Document = Dict[str, Any]
Migration = Callable[[Document], Document]


def _with_doubts(record: Document) -> Document:
    """Format 2 of a rollout's record lists the kept releases that have since failed the full gate."""
    return {**record, "doubted": []}


def _with_percents(noted: Document) -> Document:
    """Format 2 of a soak's usual weights says to which shares they were lowered. Any may have been."""
    return {"usual": noted["weights"], "percents": list(range(1, 100))}


def _with_ports(noted: Document) -> Document:
    """Format 2 of the report folder's list of nodes in maintenance has each one's port, where that is known."""
    return {"nodes": {name: {"marker": marker, "port": None} for name, marker in noted["nodes"].items()}}


def _unchanged(document: Document) -> Document:
    """Return the document as it is. The next format only adds keys, whose defaults are right for it."""
    return document


# A kind's first step turns format 1 into format 2, and so on. A kind that isn't listed is at format 1.
MIGRATIONS: dict[str, list[Migration]] = {
    "rollout": [_with_doubts],
    "weights": [_with_percents],
    "maintenance": [_with_ports],
    "running": [_unchanged],  # a launch's key_python
    "stopped": [_unchanged],  # the same
    "releases": [_unchanged],  # the same, a baseline's wants_key and a probe's grounds
    "expected": [_unchanged],  # a baseline's wants_key
    "probe": [_unchanged],  # grounds, and each verdict's contest
    "engine": [_unchanged],  # own_keys and options
}


def current(kind: str) -> int:
    """Return the format in which this release writes documents of that kind."""
    return 1 + len(MIGRATIONS.get(kind, []))


def stamped(kind: str, document: Document) -> Document:
    """Return the document with the number of its format, as it is stored."""
    return {"format": current(kind), **document}


def migrated(kind: str, stored: Document, where: object) -> Document:
    """Return a stored document in today's format, without its number. `where` names it in a refusal."""
    document = dict(stored)
    number = document.pop("format")
    if number not in range(1, current(kind) + 1):
        raise Refusal(f"{where} has format {number}, and this release reads {current(kind)}. Upgrade the collection.")
    for migration in MIGRATIONS.get(kind, [])[number - 1 :]:
        document = migration(document)
    return document
