"""The inventory's hosts that --limit leaves out of a run, where the run must know of them."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from .._rollout import floors, undo, waves
from .._rollout.floors import Floor
from .._rollout.state import HostRun
from . import inventory
from .action import Action

FLOOR = "bi100_min_serving"
MOST_PEERS = 8  # the most hosts to ask which rollout a returning node has missed


def names(action: Action, hosts: list[HostRun]) -> list[str]:
    """Return the hosts of the group `inference` that aren't among these."""
    fleet = set(map(str, action.variables["groups"].get("inference", ())))
    return sorted(fleet - {host.name for host in hosts})


def floors_of(action: Action, hosts: list[HostRun]) -> tuple[tuple[Floor, ...], list[HostRun]]:
    """Return the floors that bear on the hosts that need a change, and the hosts outside the run that they count."""
    pending = {host.name for host in hosts if host.survey.pending}
    values = {host.name: host.options.min_serving for host in hosts}
    others = names(action, hosts)
    if not pending:
        return (), []
    groups = inventory.groups_that_set(FLOOR, action, {*values, *others})
    if not floors.of(values, groups):
        return (), []
    outside = [replace(action.ledger.host(name), options=action.read_rollout_options(name)) for name in others]
    for host in outside:
        if FLOOR in action.variables["hostvars"][host.name]:
            values[host.name] = host.options.min_serving
        else:  # the value comes from the play's variables, which only the hosts of the run have
            values[host.name] = hosts[0].options.min_serving
    relevant = tuple(floor for floor in floors.of(values, groups) if floor.hosts & pending)
    return relevant, [host for host in outside if any(host.name in floor.hosts for floor in relevant)]


def peers(action: Action, hosts: list[HostRun]) -> list[str]:
    """Return the hosts outside the run to ask which rollout a node has missed during its maintenance.

    For each returning host, these are the hosts that share the most inventory groups with it.
    """
    groups = [set(map(str, members)) for members in action.variables["groups"].values()]
    peer_names: list[str] = []
    for host in filter(undo.may_catch_up, hosts):
        its_groups = [members for members in groups if host.name in members]
        shared_groups = Counter(name for members in its_groups for name in members)
        nearest = sorted(names(action, hosts), key=lambda name: shared_groups[name], reverse=True)
        peer_names += nearest[:MOST_PEERS]
    return list(dict.fromkeys(peer_names))


def member(action: Action, host: HostRun) -> waves.Member:
    """Return a host outside the run as a `Member`, which says whether it counts as serving for a floor."""
    serving = all(seat.among(action.ledger.serving(seat)) for seat in host.options.seats)
    if not host.options.balancers_tell_all:
        serving = serving and host.serving and not host.taken_out
    return waves.Member(host.name, serving=serving, outside=True)
