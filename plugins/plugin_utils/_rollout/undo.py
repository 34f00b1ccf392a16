"""Which runs make one rollout, and which nodes `previous` takes back. Nothing here touches a disk."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._base.errors import Refusal
from ...module_utils._base.past import Past, Stamp, Unstamped
from .state import HostRun, some


@dataclass(frozen=True)
class Undoing:
    spared: frozenset[str] = frozenset()  # the hosts that stay as they are
    rollout: Stamp | None = None
    refusal: str = ""

    def note(self) -> list[str]:
        if not self.rollout:
            return []
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.rollout.time))
        return [f"The rollout to undo is {self.rollout.rollout}, which last ran at {when}."]


def continued(hosts: Sequence[HostRun]) -> str:
    """The id of the rollout whose work this run finishes, if there is one.

    The same is wanted now of a node that it left, no node that it finished changes again, and no other came after it.
    """
    pending = [host for host in hosts if host.survey.pending and not host.error]
    stamps = [host.past.last for host in hosts if host.past.last]
    finished = {host.past.finished.rollout for host in pending if host.past.finished}
    waiting = [each for host in pending if (each := host.past.attempt) and each.wanted == host.survey.wanted]
    last = max(waiting, key=lambda each: each.time, default=None)
    if not last or last.rollout in finished or any(s.rollout != last.rollout and s.time > last.time for s in stamps):
        return ""
    return last.rollout


def choose(pasts: Mapping[str, Past]) -> Undoing:
    """The last rollout that changed one of these nodes is undone on those that it changed."""
    last = max((past.last for past in pasts.values() if past.last), key=lambda each: each.time, default=None)
    if last:
        changed = {name for name, past in pasts.items() if past.last and past.last.rollout == last.rollout}
        return Undoing(frozenset(pasts.keys() - changed), last)
    if not any(past.touched for past in pasts.values()):
        return Undoing()  # each node's plan says so
    unstamped = {name: past.unstamped for name, past in pasts.items() if past.unstamped}
    _check_plain(unstamped)
    return Undoing(frozenset(pasts.keys() - unstamped.keys()))


def _check_plain(nodes: Mapping[str, Unstamped]) -> None:
    """Without ids, go on only where all that the nodes remember fits one rollout."""
    start = "These nodes were last rolled by a release that left no id, and "
    changes = {each.change for each in nodes.values() if each.change}
    if changes and (len(changes) > 1 or len({each.before for each in nodes.values()}) > 1):
        camps: dict[str, list[str]] = {}
        for name, each in nodes.items():
            way = f"go back from {each.change} to {each.before}" if each.change else f"stay at {each.before}"
            camps.setdefault(way, []).append(name)
        choices = "; ".join(f"{some(names)} would {way}" for way, names in camps.items())
        raise Refusal(f"{start}perhaps not together: {choices}. Choose with --limit, or with bi100_rollback_to.")
    older = dict.fromkeys(generation for each in nodes.values() for generation in reversed(each.older))
    if older and not changes and not any(each.unfinished or each.undone for each in nodes.values()):
        raise Refusal(
            f"{start}that rollout changed nothing. Name a generation in bi100_rollback_to: {', '.join(older)}, "
            "with the newest first."
        )
