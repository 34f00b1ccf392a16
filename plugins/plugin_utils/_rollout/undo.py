"""Decide which runs belong to one rollout, and which nodes a rollback to `previous` changes. Touches no disk."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._base.errors import Refusal
from ...module_utils._base.jobs import Rollout
from ...module_utils._base.past import Past, Stamp
from ...module_utils._base.text import first_few
from .state import HostRun


@dataclass(frozen=True)
class Undoing:
    """What a rollback to `previous` does: the rollout that it undoes, or why it is refused."""

    spared: frozenset[str] = frozenset()  # the hosts that stay as they are
    rollout: Stamp | None = None
    refusal: str = ""

    def note(self) -> list[str]:
        if not self.rollout:
            return []
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.rollout.time))
        return [f"The rollout to undo is {self.rollout.rollout}, which last ran at {when}."]


def changes_release(host: HostRun) -> bool:
    """Return whether the run is to bring the host to another release, as part of a rollout."""
    is_a_rollout = host.traits.rollout in (Rollout.OWN, Rollout.CATCHES_UP)
    return is_a_rollout and host.survey.pending and not host.survey.same_release


def continued(hosts: Sequence[HostRun]) -> str:
    """Return the id of the rollout whose work this run finishes, if there is one.

    This run continues an earlier rollout if all three hold: a node that the rollout didn't finish is to get the same
    release now, no node that it finished changes again, and no other rollout came after it.
    """
    pending = [host for host in hosts if changes_release(host) and not host.error]
    stamps = [host.past.last for host in hosts if host.past.last]
    finished = {host.past.finished.rollout for host in pending if host.past.finished}
    waiting = [attempt for host in pending if (attempt := host.past.attempt) and attempt.wanted == host.survey.wanted]
    last = max(waiting, key=lambda attempt: attempt.time, default=None)
    if not last or last.rollout in finished:
        return ""
    superseded = any(stamp.rollout != last.rollout and stamp.time > last.time for stamp in stamps)
    return "" if superseded else last.rollout


def may_catch_up(host: HostRun) -> bool:
    """Return whether the host may be getting a rollout that it missed while it was in maintenance."""
    return host.traits.rollout is Rollout.CATCHES_UP and changes_release(host) and not host.error


def caught_up(hosts: Sequence[HostRun], peers: Sequence[HostRun]) -> dict[str, Stamp]:
    """Return, by host, the rollout that it catches up with."""
    missed = {host.name: _missed_rollout(host, (peer.past for peer in peers)) for host in hosts if may_catch_up(host)}
    return {name: stamp for name, stamp in missed.items() if stamp}


def _missed_rollout(host: HostRun, peers: Iterable[Past]) -> Stamp | None:
    """Return the latest rollout, newer than the host's own last, that brought a peer to the host's wanted files."""
    own_time = host.past.finished.time if host.past.finished else 0
    alike = (past.finished for past in peers if past.finished and past.current_generation == host.survey.generation)
    return max((stamp for stamp in alike if stamp.time > own_time), key=lambda stamp: stamp.time, default=None)


def choose(pasts: Mapping[str, Past]) -> Undoing:
    """Return the last rollout that changed any of these nodes, with the nodes to skip because it didn't change them."""
    last = max((past.last for past in pasts.values() if past.last), key=lambda stamp: stamp.time, default=None)
    if last:
        changed = {name for name, past in pasts.items() if past.last and past.last.rollout == last.rollout}
        return Undoing(frozenset(pasts.keys() - changed), last)
    if without_id := [name for name, past in pasts.items() if past.lacks_id]:
        raise Refusal(
            f"The last rollout of {first_few(without_id)} has no id, so nothing tells which nodes it changed. Name a "
            "release in bi100_rollback_to; history.yml lists them."
        )
    if any(past.touched for past in pasts.values()):
        return Undoing(frozenset(pasts))
    return Undoing()  # each node's plan says that no rollout has touched it
