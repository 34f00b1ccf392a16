"""Version ranges over release numbers. Local, post and pre-release suffixes are ignored."""

from __future__ import annotations

import operator
import re

_COMPARE = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}


def _release(version: str) -> list[int]:
    found = re.match(r"\d+(\.\d+)*", version)
    numbers = [int(part) for part in found[0].split(".")] if found else []
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers


def clauses(versions: str) -> list[tuple[str, str]]:
    """Split a range into operators and versions. Raises ValueError for a malformed one."""
    parsed = []
    for clause in filter(str.strip, versions.split(",")):
        found = re.fullmatch(r"\s*([<>=!]=|[<>])\s*(\d+(?:\.\d+)*)\s*", clause)
        if not found:
            raise ValueError(f"`{clause.strip()}` is not one of {' '.join(_COMPARE)} followed by a release number")
        parsed.append((found[1], found[2]))
    return parsed


def within(version: str, versions: str) -> bool:
    return all(_COMPARE[op](_release(version), _release(bound)) for op, bound in clauses(versions))
