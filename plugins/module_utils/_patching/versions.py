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


def release(version: str) -> str:
    found = re.match(r"\d+(\.\d+)*", version)
    return found[0] if found else "0"


def _numbers(version: str) -> list[int]:
    numbers = [int(part) for part in release(version).split(".")]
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
    return all(_COMPARE[op](_numbers(version), _numbers(bound)) for op, bound in clauses(versions))
