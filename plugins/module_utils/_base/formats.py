"""The format of each stored document, and the steps that bring an older one up to date when it is loaded."""

from __future__ import annotations

from typing import Any, Callable, Dict

from .errors import Refusal

Document = Dict[str, Any]
Migration = Callable[[Document], Document]


def _with_doubts(record: Document) -> Document:
    """Add `doubted` to a rollout's record: the stored good releases that have since failed the full gate."""
    return {**record, "doubted": []}


def _with_percents(noted: Document) -> Document:
    """Add `percents` to the balancer weights that a soak saved: the shares of traffic that it gave the canary.

    Format 1 didn't record them, so every share from 1 to 99 is taken as possible.
    """
    return {"usual": noted["weights"], "percents": list(range(1, 100))}


def _with_ports(noted: Document) -> Document:
    """Add a `port` to each entry of the report folder's list of nodes in maintenance. None means unknown."""
    return {"nodes": {name: {"marker": marker, "port": None} for name, marker in noted["nodes"].items()}}


def _unchanged(document: Document) -> Document:
    """Return the document as it is. The next format only adds keys, whose defaults are right for it."""
    return document


# By kind of document. The first function turns format 1 into 2, and so on. An unlisted kind is at format 1.
MIGRATIONS: dict[str, list[Migration]] = {
    "rollout": [_with_doubts],
    "weights": [_with_percents],
    "maintenance": [_with_ports],
    "running": [_unchanged],  # added a launch's `key_python`
    "stopped": [_unchanged],  # added a launch's `key_python`
    "releases": [_unchanged],  # added a launch's `key_python`, a baseline's `wants_key` and a probe's `grounds`
    "expected": [_unchanged],  # added a baseline's `wants_key`
    "probe": [_unchanged],  # added `grounds`, and each verdict's `contest`
    "engine": [_unchanged],  # added `own_keys`, `options` and `generates`
}


def current(kind: str) -> int:
    """Return the format in which this release writes documents of that kind."""
    return 1 + len(MIGRATIONS.get(kind, []))


def stamped(kind: str, document: Document) -> Document:
    """Return the document with the number of its format, as it is stored."""
    return {"format": current(kind), **document}


def migrated(kind: str, stored: Document, where: object) -> Document:
    """Return a stored document in the current format, without its `format` key.

    Refuse a format that this release doesn't know. `where` names the document in that message.
    """
    document = dict(stored)
    number = document.pop("format")
    if number not in range(1, current(kind) + 1):
        raise Refusal(f"{where} has format {number}, and this release reads {current(kind)}. Upgrade the collection.")
    for migration in MIGRATIONS.get(kind, [])[number - 1 :]:
        document = migration(document)
    return document
