"""Read servers in a balancer, or move one. This runs on the balancer's host."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Mapping, Sequence
from urllib.parse import quote

from .._balancers import states
from .._balancers.base import READY, Balancer, Companion, DrainSettings, Neighbours, Serving, Standing, States
from .._balancers.kinds import KINDS
from .._base.errors import Refusal
from .._base.settings import Settings
from .._base.store import Store
from .request import Request, Result, attempt


@dataclass(frozen=True)
class Seat:
    """What the action adds to the settings for each server."""

    name: str
    kind: str
    prefix: str
    state_dir: str
    may_refuse: bool


@dataclass(frozen=True)
class Readers:
    seats: Mapping[str, Mapping[str, Any]]  # by host, the settings in which it may differ


@dataclass(frozen=True)
class Move:
    should_be_up: bool
    should_be_out: bool
    companions: Sequence[Mapping[str, Any]] = ()
    before: States | None = None  # its states until another node of the wave took it along
    expected: Mapping[str, Any] | None = None  # its standing, if the drain must not begin on another
    counted_on: Serving = field(default_factory=dict)  # and the servers without which it must not
    notes_absence: bool = False
    marker: Mapping[str, Any] | None = None  # of a maintenance that begins


class Server:
    """One server in one balancer."""

    def __init__(self, settings: Settings) -> None:
        self.seat = settings.read(Seat)
        self.settings = settings.changed({"nodes": sorted({*settings.read(Neighbours).nodes} - {self.seat.name})})
        self.balancer: Balancer = next(kind for kind in KINDS if kind.name == self.seat.kind)(self.settings)
        self._absences = Store(Path(self.seat.state_dir).expanduser() / "absences", kind="absence")
        self._absence_name = quote(self.seat.name, safe="")

    def standing(self) -> Standing:
        standing = self.balancer.read()
        obstacles = self.balancer.obstacles()
        if obstacles and self.seat.may_refuse:
            raise Refusal(obstacles[0])
        return standing

    def shown(self, standing: Standing) -> dict[str, Any]:
        return asdict(replace(standing, states=states.prefixed(self.seat.prefix, standing.states)))

    def reading(self, standing: Standing) -> Result:
        return {
            "balancer": self.shown(standing),
            "sees_all": self.balancer.sees_all(),
            "remarks": [*self.balancer.obstacles(), *self.balancer.notes()],
            "requests": self.balancer.requests(),
        }

    def absence(self) -> Mapping[str, Any] | None:
        """Return the note that the node is in maintenance, which the node can't give while it is switched off."""
        with contextlib.suppress(OSError):
            return self._absences.load(self._absence_name) or None
        return None

    def note_absence(self, marker: Mapping[str, Any] | None) -> list[str]:
        """Keep the note or remove it. Where that can't be done, return a remark, and let the drain go on."""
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
    """Return each host's reading. Hosts that mean the same pools share one look at which servers get traffic."""
    serving: dict[tuple[str, str], Serving] = {}

    def read(own: Request) -> Result:
        server = Server(own.settings)
        reading = server.reading(server.standing())
        pools = server.balancer.address, server.balancer.pool
        if pools not in serving:
            serving[pools] = reading["serving_servers"] = server.balancer.serving()
        return {**reading, "absence": server.absence(), "changed": False}

    seats = request.settings.read(Readers).seats
    requests = {host: Request(request.settings.changed(settings)) for host, settings in seats.items()}
    return {"readings": {host: attempt(own, read, stores=False) for host, own in requests.items()}}


def move(request: Request, state: str, to: States | None, recalls: bool, check_mode: bool) -> Result:
    """Bring the server to `drained`, `held` or `restored`. With `recalls`, `to` is as a node has stored it."""
    server, asked = Server(request.settings), request.settings.read(Move)
    balancer, standing = server.balancer, server.standing()
    if asked.expected and not _is_as_expected(server, standing, asked):
        return {**server.reading(standing), "serving_servers": balancer.serving(), "stale": True}
    now = standing.states
    if to and recalls:
        to = states.recalled_in(server.seat.prefix, to, now)
    wanted = (to or balancer.wanted(drained=False)) if state == "restored" else balancer.wanted(drained=True)
    before = asked.before or now
    remarks = []
    if not check_mode and (state != "held" or wanted != now):
        remarks = server.note_absence(asked.marker) if asked.notes_absence else []
        _carry_out(server, asked, state, wanted)
        standing = balancer.read()
    result = server.reading(standing)
    if state == "restored":
        result["serving_servers"] = balancer.serving()
    if state == "held":
        result["balancer_before"] = states.prefixed(server.seat.prefix, before)
    slipped = asked.should_be_out and READY in before.values() and not check_mode
    return {
        **result,
        "changed": not wanted.items() <= before.items(),
        "remarks": [*result["remarks"], *remarks],
        "carried": balancer.carried,
        "slipped": slipped or balancer.slipped,
    }


def _is_as_expected(server: Server, standing: Standing, asked: Move) -> bool:
    if server.shown(standing) != asked.expected:
        return False
    serving = server.balancer.serving() if asked.counted_on else {}
    return all({*names} <= {*serving.get(pool, ())} for pool, names in asked.counted_on.items())


def _carry_out(server: Server, asked: Move, state: str, wanted: States) -> None:
    companions = [Companion(**each) for each in asked.companions]
    if state == "restored":
        server.balancer.restore(wanted, asked.should_be_up, companions)
    else:
        drain = server.settings.read(DrainSettings)
        server.balancer.drain(drain.drain_timeout, drain.drain_policy == "cut", companions)
