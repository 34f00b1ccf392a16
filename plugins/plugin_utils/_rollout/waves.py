"""Divide the nodes that need a change into waves. Nothing here touches a disk."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._balancers.instances import as_stored
from ...module_utils._base.errors import Refusal
from ...module_utils._base.vocabulary import ErrorCode
from .floors import Floor, amount
from .state import HostRun


@dataclass(frozen=True)
class Member:
    """What the division into waves needs to know of a host."""

    name: str
    pending: bool = False  # it needs a change
    serving: bool = False
    parked: bool = False  # it gets no traffic, and that stays so
    resumed: bool = False
    shares: Sequence[str] = ()  # the ids of its installs
    outside: bool = False  # --limit leaves it out
    leaves: bool = False  # it ends this run without a server


def sharing(members: Sequence[Member]) -> list[list[Member]]:
    """Return the members in groups, so that those with an install in common are together."""
    groups: list[list[Member]] = []
    by_install: dict[str, list[Member]] = {}
    for member in members:
        touched = [by_install[install] for install in member.shares if install in by_install]
        if touched:
            group = touched[0]
        else:
            group = []
            groups.append(group)
        for other in touched:
            if other is not group:  # the member links two groups, which become one
                group += other
                other.clear()
        group.append(member)
        by_install.update({install: group for grouped in group for install in grouped.shares})
    return [group for group in groups if group]


def divide(members: Sequence[Member], sizes: Sequence[str], floors: Sequence[Floor] = ()) -> list[list[str]]:
    """Return the names in each wave. `members` are the run's hosts, and those outside it that a floor counts."""
    in_the_run = [member for member in members if not member.outside]
    limits = _limits(sizes, len(in_the_run))
    groups = sorted(sharing([member for member in members if member.pending]), key=_order)
    serving = {member.name for member in members if member.serving}
    waves: list[list[str]] = []
    size_index = 0  # it moves on after each wave that had a node with traffic
    while groups:
        limit = limits[min(size_index, len(limits) - 1)]
        headroom = {floor: max(0, len(serving & floor.hosts) - floor.least) for floor in floors}
        wave: list[Member] = []
        later = []
        for group in groups:
            leaving = [member.name for member in group if member.serving]
            cost = {floor: len(floor.hosts.intersection(leaving)) for floor in floors}
            keeps_floors = all(cost[floor] <= headroom[floor] for floor in floors)
            fits = not wave or len(wave) + len(group) <= limit
            if keeps_floors and fits:
                wave += group
                headroom = {floor: headroom[floor] - cost[floor] for floor in floors}
            else:
                later.append(group)
        if not wave:
            names = [member.name for member in groups[0]]
            floor = next(floor for floor in floors if len(serving & floor.hosts & set(names)) > headroom[floor])
            raise Refusal(
                f"Taking out {' and '.join(names)} would leave fewer than {floor} nodes serving: "
                f"{len(serving & floor.hosts)} of {len(floor.hosts)} would be seen to serve by then. "
                "Bring nodes back, or lower the floor.",
                code=ErrorCode.BELOW_FLOOR,
            )
        serving |= {member.name for member in wave if not member.parked}
        serving -= {member.name for member in wave if member.leaves}
        has_traffic = not all(member.parked for member in wave)
        only_parked_remain = all(member.parked for group in later for member in group)
        if has_traffic or only_parked_remain:
            size_index += 1
        waves.append([member.name for member in wave])
        groups = later
    return waves


def _limits(sizes: Sequence[str], fleet: int) -> list[int]:
    """Return the most nodes that each size of bi100_waves allows, which is at least one."""
    amounts = [amount(size, fleet, "bi100_waves") for size in sizes]
    if not amounts or any(float(size.strip(" %")) == 0 for size in sizes):
        raise Refusal("bi100_waves needs at least one size, and none may be 0.")
    return [max(1, math.floor(nodes)) for nodes in amounts]


def _order(group: Sequence[Member]) -> tuple[bool, bool]:
    """Return the key that sorts resumed groups first, and parked ones last.

    A resumed node may be out of service now, so it is urgent. A parked node gets no traffic, so it is a useless canary.
    """
    resumed = any(member.resumed for member in group)
    parked = all(member.parked for member in group)
    return not resumed, parked


def member(host: HostRun) -> Member:
    """Return what dividing a fleet into waves needs to know of a host."""
    survey = host.survey
    standing = host.standing
    drained_by_us = standing and host.past.stood and not as_stored(host.past.stood, standing.states)
    return Member(
        host.name,
        pending=survey.pending and not host.error,
        serving=_gets_traffic(host),
        parked=bool(standing and standing.parked) and not drained_by_us,
        resumed=survey.resumed,
        shares=survey.shares,
        leaves=survey.pending and survey.ends_without_server,
    )


def _gets_traffic(host: HostRun) -> bool:
    """Return whether the host counts as serving.

    A node that we took out doesn't count, unless its balancers show that it is back.
    """
    if not host.serving or (host.standing and not host.standing.up):
        return False
    return host.options.balancers_tell_all or not host.taken_out
