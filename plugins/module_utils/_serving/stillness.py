"""Decide from repeated readings of a draining server when it is idle, so that no connection can bring a request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Mapping

from .connections import ByteCounts, Peer

# Seconds that one step of the engine may take. After so long without activity, the gauges must show every request. If
# they show none, the remaining connections are abandoned ones.
_LONGEST_STEP = 300
# A connection that keeps getting answers for this long, while the engine does no work, is taken to be a monitor's, such
# as a health check.
_MONITOR_SECONDS = 5


@dataclass(frozen=True)
class Look:
    """One reading of the server's metrics and connections."""

    time: float
    gauged: int | None  # the requests that run or wait; None for a server without gauges
    served: float | None  # a count that grows with each request to the engine
    connections: Mapping[Peer, ByteCounts | None]


@dataclass
class _Awaited:
    """A connection that we wait for, with its byte counts at its last answer, and the time of its first answer."""

    traffic: ByteCounts | None
    first_answer: float | None = None

    def answered_for(self, traffic: ByteCounts | None, now: float) -> float | None:
        """Return for how many seconds the connection has been getting answers, or None if it has no new one.

        A new answer shows in bytes having moved in both directions. It is also recorded in this object.
        """
        if not (traffic and self.traffic):
            return None
        if traffic.sent == self.traffic.sent or traffic.received == self.traffic.received:
            return None
        self.traffic = traffic
        if self.first_answer is None:
            self.first_answer = now
        return now - self.first_answer


class Stillness:
    """Follows the readings of one server, and says when it is idle.

    The wait goes in rounds. A round waits only for the connections that were open at its start, so that new health
    checks don't prolong it. Each connection must close, or turn out to be a monitor's. If the engine did any work
    during a round, another round follows.

    If the server isn't `drained` from its balancer, new requests keep coming anyway. Then a connection is waited for
    only until its next answer.
    """

    def __init__(self, drained: bool) -> None:
        self._drained = drained
        self._rounds = 2  # the second is for a request that was still arriving at the first look
        self._awaited: dict[Peer, _Awaited] = {}
        self._last: Look | None = None
        self._quiet_since = 0.0

    def open_after(self, look: Look) -> int | None:
        """Take in the next reading. Return how many requests are or may be open, or None once the server is idle."""
        last = self._last
        self._last = look
        worked = not last or look.gauged or look.served != last.served
        if worked and self._drained:
            self._rounds = max(self._rounds, 1)
            self._await(self._awaited, look)
        self._awaited = {
            peer: awaited for peer, awaited in self._awaited.items() if self._must_wait_for(peer, awaited, look)
        }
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

    def _must_wait_for(self, peer: Peer, awaited: _Awaited, look: Look) -> bool:
        """Return whether a connection may still bring a request, and so must be waited for."""
        if peer not in look.connections:
            return False
        seconds = awaited.answered_for(look.connections[peer], look.time)
        if seconds is None:
            return True
        is_monitor = look.gauged is not None and seconds >= _MONITOR_SECONDS
        return self._drained and not is_monitor
