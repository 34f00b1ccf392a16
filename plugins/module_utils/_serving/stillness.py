"""Decide, from one look at a draining server after another, when none of its connections can bring a request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Mapping

from .connections import ByteCounts, Peer

_LONGEST_STEP = 300  # by then the gauges have caught up, and a connection that they don't explain is a forgotten one
_MONITOR_SECONDS = 5  # for so long a connection must get answers that the engine has no part in


@dataclass(frozen=True)
class Look:
    time: float
    gauged: int | None  # the requests that run or wait; None for a server without gauges
    served: float | None  # a count that grows with each request to the engine
    connections: Mapping[Peer, ByteCounts | None]


@dataclass
class _Awaited:
    traffic: ByteCounts | None
    first_answer: float | None = None

    def answered_for(self, traffic: ByteCounts | None, now: float) -> float | None:
        """Return the seconds since the peer's first repeated answer, if it has just asked and been answered again."""
        if not (traffic and self.traffic):
            return None
        if traffic.sent == self.traffic.sent or traffic.received == self.traffic.received:
            return None
        self.traffic = traffic
        if self.first_answer is None:
            self.first_answer = now
        return now - self.first_answer


class Stillness:
    """A round waits for the connections that were open at its start, so that health checks don't prolong it.

    Each must close, or show that it is a monitor's. A round in which the engine worked is followed by another.
    Unless the server is `drained`, new requests come anyway, and a connection counts only until its next answer.
    """

    def __init__(self, drained: bool) -> None:
        self._drained = drained
        self._rounds = 2  # the second is for a request that was still arriving at the first look
        self._awaited: dict[Peer, _Awaited] = {}
        self._last: Look | None = None
        self._quiet_since = 0.0

    def open_after(self, look: Look) -> int | None:
        """Return how many requests are or may be open, or None once the server is still."""
        last = self._last
        self._last = look
        worked = not last or look.gauged or look.served != last.served
        if worked and self._drained:
            self._rounds = max(self._rounds, 1)
            self._await(self._awaited, look)
        self._awaited = {peer: awaited for peer, awaited in self._awaited.items() if self._holds(peer, awaited, look)}
        if worked or (last and self._saw_traffic(last, look)):
            self._quiet_since = look.time
        if look.gauged == 0 and look.time - self._quiet_since >= _LONGEST_STEP:
            return None
        if not (self._awaited or look.gauged):
            if not self._rounds:
                return None
            self._rounds -= 1
            self._await(look.connections, look)
        return max(look.gauged or 0, len(self._awaited))

    def _saw_traffic(self, last: Look, look: Look) -> bool:
        """Return whether bytes have moved on an awaited connection between two looks."""
        return any(look.connections[peer] != last.connections[peer] for peer in self._awaited)

    def _await(self, peers: Iterable[Peer], look: Look) -> None:
        """Begin to wait for these connections, from their traffic so far."""
        self._awaited = {peer: _Awaited(look.connections.get(peer)) for peer in peers}

    def _holds(self, peer: Peer, awaited: _Awaited, look: Look) -> bool:
        """Return whether a connection may still bring a request, and so must be waited for."""
        if peer not in look.connections:
            return False
        seconds = awaited.answered_for(look.connections[peer], look.time)
        if seconds is None:
            return True
        is_monitor = look.gauged is not None and seconds >= _MONITOR_SECONDS
        return self._drained and not is_monitor
