"""The format of each stored document, and the steps that bring an older one up to date when it is loaded."""

from __future__ import annotations

from typing import Any, Callable, Dict

from .errors import Refusal

Document = Dict[str, Any]
Migration = Callable[[Document], Document]

# A kind's first step turns format 1 into format 2, and so on. A kind that isn't listed is at format 1.
MIGRATIONS: dict[str, list[Migration]] = {}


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
