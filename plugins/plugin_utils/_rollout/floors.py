"""How many of which nodes must keep serving. Nothing here touches a disk."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._base.errors import Refusal


@dataclass(frozen=True)
class Group:
    """An inventory group that sets `bi100_min_serving`."""

    name: str
    value: str | None  # None for a template, which may give each host a different value
    hosts: frozenset[str]


@dataclass(frozen=True)
class Floor:
    """At least `least` of these hosts must serve at any time."""

    least: int
    hosts: frozenset[str]  # including hosts outside the run
    group: str = ""

    def __str__(self) -> str:
        where = f" in {self.group}" if self.group else ""
        return f"bi100_min_serving ({self.least}{where})"


def amount(text: str, fleet: int, setting: str) -> float:
    """Return how many nodes a count or a percentage stands for, in a fleet of that size."""
    parsed = re.fullmatch(r"\s*(?P<count>\d+)\s*|\s*(?P<percent>\d+(?:\.\d+)?)\s*%\s*", text)
    if not parsed or float(parsed["percent"] or 0) > 100:
        raise Refusal(f"{setting} takes counts and percentages, such as 2 or 25%, not `{text}`.")
    if parsed["count"]:
        return int(parsed["count"])
    return float(parsed["percent"]) * fleet / 100


def of(values: Mapping[str, str], groups: Sequence[Group]) -> tuple[Floor, ...]:
    """Return the floors. `values` is each host's setting, and `groups` has children before their parents.

    A group's floor applies to all its hosts, in addition to the floors of its child groups. Hosts whose value comes
    from a template, or not from a group, share one floor with the other such hosts that have the same value.
    """
    of_groups: dict[tuple[str, str], frozenset[str] | set[str]] = {}
    by_value: dict[tuple[str, str], set[str]] = {}
    for host, value in values.items():
        own_groups = [group for group in groups if host in group.hosts]
        source = next((group for group in own_groups if group.value in (value, None)), None)
        if not source or source.value is None:
            by_value.setdefault((source.name if source else "", value), set()).add(host)
        if source:
            of_groups |= {(group.name, group.value): group.hosts for group in own_groups if group.value is not None}
    floors = (
        Floor(math.ceil(amount(value, len(hosts), "bi100_min_serving")), frozenset(hosts), name)
        for (name, value), hosts in (of_groups | by_value).items()
    )
    return tuple(floor for floor in floors if floor.least)
