"""Refuse a name in `bi100_accept` that no failure could give."""

from __future__ import annotations

import difflib
from typing import Sequence

from .._base.errors import Refusal
from . import rows
from .judging import CHECKS, FOLLOWS, UNSENT

_FIELD = "field."  # any path may follow, since a server may send any field
_NAMES_OUTSIDE_CHECKS = ("generation", "workload")  # a difference that `survey` reports, and a controller's check
_LONGEST = 80  # characters of a name that are shown


def known_names() -> set[str]:
    """Return every name that `bi100_accept` takes, except those that start with `field.`."""
    checks = {entry.check.__name__ for entry in CHECKS}
    requests = {row.name for row in rows.ALL}
    may_kill = {row.name_on(route) for row in rows.ALL if row.may_kill for route in row.routes}
    left_out = {UNSENT + key for key in (*may_kill, *rows.KINDS_THAT_MAY_KILL)}
    return {*checks, *requests, *left_out, *FOLLOWS, *_NAMES_OUTSIDE_CHECKS}


def check(names: Sequence[str]) -> None:
    """Refuse the first unknown name, and suggest the nearest known one."""
    known = known_names()
    for name in names:
        is_a_field = name.startswith(_FIELD) and name != _FIELD
        if name in known or is_a_field:
            continue
        shown = name[:_LONGEST]
        nearest = difflib.get_close_matches(shown.lower(), known, 1)
        hint = f" Did you mean `{nearest[0]}`?" if nearest else ""
        raise Refusal(
            f"bi100_accept has the unknown name `{shown}`.{hint} Give the names as the refusal or the failed gate "
            "does, with commas between them."
        )
