"""Pieces of messages."""

from __future__ import annotations

from typing import Sequence


def first_few(
    names: Sequence[str], shown: int = 5, *, separator: str = ", ", conjunction: str = " and ", more: str = "more"
) -> str:
    """Return the first names and the number of the others, as in `a, b and 3 more`."""
    listed = separator.join(names[:shown])
    if len(names) <= shown:
        return listed
    return f"{listed}{conjunction}{len(names) - shown} {more}"
