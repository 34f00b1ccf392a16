"""Read servers in a balancer, or move one. This runs on the balancer's host."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Mapping, Sequence
from urllib.parse import quote

from .._balancers import states
from .._balancers.base import READY, Balancer, BalancerStatus, Companion, DrainSettings, Neighbours, Serving, States
from .._balancers.kinds import KINDS
from .._base.errors import Refusal
from .._base.settings import Settings
from .._base.store import Store
from .request import Request, Result, attempt


@dataclass(frozen=True)
class SlotRequest:
    """The values that identify one server in a balancer, which the action adds to the settings."""

    name: str  # the host's name in the inventory
    kind: str
    prefix: str  # is put before each pool's name in results, if the node has several balancers
    state_dir: str
    may_refuse: bool  # false for a node that is already drained, which must be able to return


@dataclass(frozen=True)
class Readers:
    """The hosts whose servers are to be read."""

    seats: Mapping[str, Mapping[str, Any]]  # for each host, the settings that are its own


@dataclass(frozen=True)
class Move:
    """The action's options for draining or restoring one server."""

    should_be_up: bool  # the balancer's health check must pass before the server is restored
    should_be_out: bool  # we drained it earlier, so finding it in service means that a reload put it back
    companions: Sequence[Mapping[str, Any]] = ()  # other nodes of the wave to move in the same reload
    before: States | None = None  # its original states, if another node's call has already moved it
    expected: Mapping[str, Any] | None = None  # if set, drain only if the server's status is still this one
    counted_on: Serving = field(default_factory=dict)  # with `expected`: drain only if these servers still serve
    notes_absence: bool = False  # store `marker` on the balancer's host, or remove the stored one
    marker: Mapping[str, Any] | None = None  # the reason, user and time, if the node goes into maintenance


class Server:
    """One server in one balancer."""

    def __init__(self, settings: Settings) -> None:
        self.seat = settings.read(SlotRequest)
        other_nodes = set(settings.read(Neighbours).nodes) - {self.seat.name}
        self.settings = settings.changed({"nodes": sorted(other_nodes)})
        balancer_class = next(kind for kind in KINDS if kind.name == self.seat.kind)
        self.balancer: Balancer = balancer_class(self.settings)
        self._absences = Store(Path(self.seat.state_dir).expanduser() / "absences", kind="absence")
        self._absence_name = quote(self.seat.name, safe="")

    def standing(self) -> BalancerStatus:
        """Read the server's status, and refuse a balancer that couldn't take it out safely."""
        standing = self.balancer.read()
        obstacles = self.balancer.obstacles()
        if obstacles and self.seat.may_refuse:
            raise Refusal(obstacles[0])
        return standing

    def shown(self, standing: BalancerStatus) -> dict[str, Any]:
        """Return a status as results hold it, with the balancer's prefix on each pool."""
        return asdict(replace(standing, states=states.prefixed(self.seat.prefix, standing.states)))

    def reading(self, standing: BalancerStatus) -> Result:
        """Return a module's result for a status."""
        return {
            "balancer": self.shown(standing),
            "sees_all": self.balancer.sees_all(),
            "remarks": [*self.balancer.obstacles(), *self.balancer.notes()],
            "requests": self.balancer.requests(),
        }

    def absence(self) -> Mapping[str, Any] | None:
        """Return the note that the node is in maintenance. It is kept here because the node may be switched off."""
        with contextlib.suppress(OSError):
            return self._absences.load(self._absence_name) or None
        return None

    def note_absence(self, marker: Mapping[str, Any] | None) -> list[str]:
        """Store the maintenance note, or remove it if there is no `marker`.

        A failure to write must not stop the drain, so it is returned as a remark.
        """
        try:
            if marker:
                self._absences.save(self._absence_name, dict(marker), 0o644)
            elif self.absence():
                self._absences.remove(self._absence_name)
                if not self._absences.names():
                    self._absences.folder.rmdir()
        except OSError as error:
            return [f"Only bi100_report_dir notes a maintenance, since the balancer's host can't: {error}."]
        return []


def read_all(request: Request) -> Result:
    """Return each host's status in the balancer. The serving servers are listed only once for each pool."""
    serving: dict[tuple[str, str], Serving] = {}

    def read(host_request: Request) -> Result:
        """Return one node's state in its balancer. The first node of each pool also lists all that serve in it."""
        server = Server(host_request.settings)
        reading = server.reading(server.standing())
        pools = server.balancer.address, server.balancer.pool
        if pools not in serving:
            serving[pools] = server.balancer.serving()
            reading["serving_servers"] = serving[pools]
        return {**reading, "absence": server.absence(), "changed": False}

    seats = request.settings.read(Readers).seats
    requests = {host: Request(request.settings.changed(settings)) for host, settings in seats.items()}
    return {"readings": {host: attempt(host_request, read, stores=False) for host, host_request in requests.items()}}


def move(request: Request, state: str, to: States | None, recalls: bool, check_mode: bool) -> Result:
    """Bring the server to the state `drained`, `held` (kept drained) or `restored`, and return its new status.

    `to` has the states to restore. With `recalls`, they are in the form in which the node stored them, which may cover
    several balancers.

    The result has `stale` if nothing was done because the balancer isn't as the controller expected. It has `slipped`
    if the balancer had put a drained server back by itself, and `carried` for the other nodes that were moved too.
    """
    server = Server(request.settings)
    options = request.settings.read(Move)
    balancer = server.balancer
    standing = server.standing()
    if options.expected and not _is_as_expected(server, standing, options):
        return {**server.reading(standing), "serving_servers": balancer.serving(), "stale": True}
    current = standing.states
    if to and recalls:
        to = states.recalled_in(server.seat.prefix, to, current)
    restores = state == "restored"
    wanted = to if restores and to else balancer.wanted(drained=not restores)
    before = options.before or current
    remarks = []
    still_held = state == "held" and wanted == current
    if not (check_mode or still_held):
        if options.notes_absence:
            remarks = server.note_absence(options.marker)
        _carry_out(server, options, state, wanted)
        standing = balancer.read()
    result = server.reading(standing)
    if restores:
        result["serving_servers"] = balancer.serving()
    if state == "held":
        result["balancer_before"] = states.prefixed(server.seat.prefix, before)
    slipped = options.should_be_out and READY in before.values() and not check_mode
    was_as_wanted = wanted.items() <= before.items()
    return {
        **result,
        "changed": not was_as_wanted,
        "remarks": [*result["remarks"], *remarks],
        "carried": balancer.carried,
        "slipped": slipped or balancer.slipped,
    }


def _is_as_expected(server: Server, standing: BalancerStatus, options: Move) -> bool:
    """Return whether the server, and those that the floor counts on, are as they were last read."""
    if server.shown(standing) != options.expected:
        return False
    serving = server.balancer.serving() if options.counted_on else {}
    return all(set(names) <= set(serving.get(pool, ())) for pool, names in options.counted_on.items())


def _carry_out(server: Server, options: Move, state: str, wanted: States) -> None:
    """Have the balancer restore or drain the server."""
    companions = [Companion(**fields) for fields in options.companions]
    if state == "restored":
        server.balancer.restore(wanted, options.should_be_up, companions)
    else:
        drain = server.settings.read(DrainSettings)
        server.balancer.drain(drain.drain_timeout, drain.drain_policy == "cut", companions)
