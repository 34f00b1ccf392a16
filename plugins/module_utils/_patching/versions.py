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
    """Return the numbers with which a version begins, such as `0.6.3` of `0.6.3.post1`."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return numbers[0] if numbers else "0"


def _numbers(version: str) -> list[int]:
    """Return a version's numbers without trailing zeros, so that `1.0` equals `1`."""
    numbers = [int(part) for part in release(version).split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers


def clauses(versions: str) -> list[tuple[str, str]]:
    """Split a range into operators and versions. Raises ValueError for a malformed one."""
    parsed = []
    for clause in filter(str.strip, versions.split(",")):
        match = re.fullmatch(r"\s*([<>=!]=|[<>])\s*(\d+(?:\.\d+)*)\s*", clause)
        if not match:
            raise ValueError(f"`{clause.strip()}` is not one of {' '.join(_COMPARE)} followed by a release number")
        parsed.append((match[1], match[2]))
    return parsed


def within(version: str, versions: str) -> bool:
    """Return whether a version lies in a range such as `>=0.6,<0.7`. An empty range holds all."""
    return all(_COMPARE[sign](_numbers(version), _numbers(bound)) for sign, bound in clauses(versions))
