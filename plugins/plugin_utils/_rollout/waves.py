"""Divide the nodes that need a change into waves. Nothing here touches a disk."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._base.errors import Refusal
from .state import HostRun


@dataclass(frozen=True)
class Member:
    name: str
    pending: bool = False
    serving: bool = False
    parked: bool = False  # in maintenance, where it stays
    resumed: bool = False
    shares: Sequence[str] = ()  # its installs


def amount(text: str, fleet: int, setting: str) -> float:
    found = re.fullmatch(r"\s*(\d+)\s*|\s*(\d+(?:\.\d+)?)\s*%\s*", text)
    if not found or float(found[2] or 0) > 100:
        raise Refusal(f"{setting} takes counts and percentages, such as 2 or 25%, not `{text}`.")
    return int(found[1]) if found[1] else float(found[2]) * fleet / 100


def floor(text: str, fleet: int) -> int:
    return math.ceil(amount(text, fleet, "bi100_min_serving"))


def sharing(members: Sequence[Member]) -> list[list[Member]]:
    """The members in groups, so that those with an install in common are together."""
    groups: list[list[Member]] = []
    by_install: dict[str, list[Member]] = {}
    for member in members:
        joined = list({id(by_install[key]): by_install[key] for key in member.shares if key in by_install}.values())
        if not joined:
            groups.append([])
        group = joined[0] if joined else groups[-1]
        for other in joined[1:]:
            group += other
            other.clear()
        group.append(member)
        by_install.update({key: group for each in group for key in each.shares})
    return [group for group in groups if group]


def divide(members: Sequence[Member], sizes: Sequence[str], min_serving: int) -> list[list[str]]:
    amounts = [amount(size, len(members), "bi100_waves") for size in sizes]
    if not amounts or 0 in (float(size.strip(" %")) for size in sizes):
        raise Refusal("bi100_waves needs at least one size, and none may be 0.")
    limits = [max(1, math.floor(each)) for each in amounts]
    groups = sharing([member for member in members if member.pending])
    groups.sort(key=lambda group: not any(member.resumed for member in group))  # they may be out of service now
    serving = sum(member.serving for member in members)
    waves: list[list[str]] = []
    while groups:
        limit, spare = limits[min(len(waves), len(limits) - 1)], max(0, serving - min_serving)
        wave: list[Member] = []
        later = []
        for group in groups:
            cost = sum(member.serving for member in group)
            if cost <= spare and (not wave or len(wave) + len(group) <= limit):
                wave += group
                spare -= cost
            else:
                later.append(group)
        if not wave:
            names = " and ".join(member.name for member in groups[0])
            raise Refusal(
                f"Taking out {names} would leave fewer than bi100_min_serving ({min_serving}) nodes serving: "
                f"{serving} of {len(members)} would serve by then. Bring nodes back, or lower the floor."
            )
        serving += sum(not member.serving and not member.parked for member in wave)
        waves.append([member.name for member in wave])
        groups = later
    return waves


def member(host: HostRun) -> Member:
    survey, standing = host.survey, host.standing
    return Member(
        host.name,
        pending=survey.pending and not host.error,
        serving=host.serving and (not standing or standing.up),
        parked=bool(standing and standing.parked) and not survey.resumed,
        resumed=survey.resumed,
        shares=survey.shares,
    )
