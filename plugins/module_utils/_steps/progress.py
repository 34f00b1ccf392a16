"""A rollout's record on the node: who holds the lock, how far it got, and where the node stood in its balancer."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Iterator, Mapping, Sequence

from .._balancers.base import States
from .._balancers.states import completed
from .._base.errors import Refusal
from .._base.jobs import Absent, Rollout
from .._base.names import UNREADABLE, held_message
from .._base.past import Stamp
from .._base.settings import fill
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from .._serving.releases import Release, Releases
from .node import Node

_BACK_IN_SERVICE = ("returned", "done")  # among the stored steps


@dataclass(frozen=True)
class RolloutRecord:
    step: str | None = None
    passed: Mapping[str, Any] | None = None  # the smoke record, once the gate has passed
    balancer: States | None = None  # the node's states before the rollout's drain
    balancer_by_hand: States | None = None  # and before an operator's
    maintenance: Mapping[str, Any] | None = None  # its reason, user and time
    doubted: Sequence[str] = ()  # kept releases that have since been put to the full gate, and haven't come through


@dataclass(frozen=True)
class Locking:
    holder: Mapping[str, Any]
    stale: str  # a run whose lock may be taken
    pending: bool
    stamp: Mapping[str, Any] | None  # None where the node is to stay on its last good release


class Progress:
    """Reads and writes a node's lock, and the record of its rollout."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.store = node.store
        # Apart from the steps' record and their file lock, behind which a second rollout would wait without a word.
        self.locks = Store(node.store.folder / "lock")

    def lock_owner(self) -> dict[str, Any]:
        """Return who holds the lock, or nothing. A lock that can't be read counts as held."""
        with contextlib.suppress(Refusal):
            held = self.locks.load("holder")
            has_every_key = held.keys() >= UNREADABLE.keys()
            if not self.locks.names() or has_every_key:
                return held
        return dict(UNREADABLE)

    def step(self) -> str:
        """Return the step at which an unfinished rollout stands."""
        return self.record().step or ""

    def left_out(self) -> bool:
        """Return whether an unfinished rollout has the node out of its balancer."""
        return bool(self.step()) and self.step() not in _BACK_IN_SERVICE

    def taken_out(self) -> bool:
        """Return whether we have drained the node for any reason, and haven't put it back."""
        record = self.record()
        return self.left_out() or bool(record.maintenance) or record.balancer_by_hand is not None

    def record(self) -> RolloutRecord:
        return fill(RolloutRecord, self.store.load("rollout"))

    def _update(self, **fields: Any) -> None:
        self.store.save("rollout", asdict(replace(self.record(), **fields)))

    def is_ours(self) -> bool:
        """Return whether this run holds the lock."""
        return bool(self.lock_owner().get("run") == self.node.call.run)

    def lock(self, request: Locking) -> None:
        """Take the lock. Before anything changes, note what there is to go back to."""
        with self.locks.locked():
            held = self.lock_owner()
            if held and held["run"] not in (request.holder["run"], request.stale):
                raise Refusal(held_message(held), code=ErrorCode.LOCKED)
            self.locks.save("holder", dict(request.holder))
        if request.pending:
            self._awaiting(request.stamp).write(self.store)

    def _awaiting(self, stamp: Mapping[str, Any] | None) -> Releases:
        """Return the node's releases, with the note of what this run means to do."""
        releases = self.node.releases if self.node.releases.good else self.node.as_found
        rollout = self.node.traits.rollout
        if rollout is Rollout.UNDOES:
            return releases.turning_back()
        if stamp and rollout is not Rollout.NONE:
            return releases.awaiting(Stamp(**stamp))
        return releases

    def unlock(self) -> None:
        if self.is_ours():
            self.locks.remove("holder")

    def check_lock(self) -> None:
        """Stop a run whose lock was taken from it, also where the run that took it has since ended."""
        if self.node.call.locked and not self.is_ours():
            held = self.lock_owner()
            message = held_message(held) if held else "Another run has taken this run's lock, and has ended."
            raise Refusal(message, code=ErrorCode.LOCK_LOST)

    def note(self, step: str, **fields: object) -> None:
        """Store the step at which the rollout stands, if this run holds the lock."""
        if self.is_ours():
            self._update(step=step, **fields)

    def _memory(self) -> str:
        """Return the record's field for the states before a drain: a rollout's, or an operator's.

        A node that an operator drained is in maintenance as far as a rollout is concerned.
        """
        return "balancer" if self.is_ours() else "balancer_by_hand"

    def balancer(self) -> States | None:
        """Return where the node stood before its drain."""
        states: States | None = getattr(self.record(), self._memory())
        return states

    def draining(self, now: States, afresh: bool, changes_release: bool) -> None:
        """Note that the drain begins. Unless `afresh`, earlier states stay: a resumed run finds the node drained."""
        if self.is_ours() and changes_release and self.node.releases.attempt:
            self.node.releases.begun().write(self.store)
        if self.is_ours() and self.node.traits.absent is Absent.RETURNS:
            self._update(maintenance=None)  # from here on, it is like any node that a rollout has half done
        earlier = None if afresh else self.balancer()
        self._update(**{self._memory(): completed(earlier or {}, now)})

    def returned(self) -> None:
        """Forget the states before the drain, since the node has them again."""
        if self.balancer() is not None:
            self._update(**{self._memory(): None})

    def doubt(self, release: Release) -> None:
        """Note that a kept release is put to the full gate. Until it passes that, it gets no lighter one."""
        if self.is_ours():
            self._update(doubted=sorted({*self.record().doubted, release.own_name}))

    def trusts_the_release(self) -> bool:
        """Return whether the node goes back to a release that only has to show that it is as it was."""
        release = self.node.release
        if not release or self.node.traits.full_gate:
            return False
        return release.own_name not in self.record().doubted

    def finish(self) -> None:
        """Make what has passed the gate the last good release."""
        record = self.record()
        node = self.node
        doubted = set(record.doubted)
        if record.passed is not None:
            if proven := node.kept_release():
                doubted.discard(proven.own_name)
            release = node.release or node.as_release(node.launch if node.launch.managed else None, record.passed)
            node.releases.arrived(node.target, release).write(self.store)
        elif node.releases.half_way:  # only the drain failed
            node.releases.begun(False).write(self.store)
        # A drain by hand that noted no states went through the site's own tasks, and so has this return.
        by_hand = record.balancer_by_hand or None
        self._update(step=None, passed=None, balancer=None, balancer_by_hand=by_hand, doubted=sorted(doubted))

    def set_aside(self, maintenance: Mapping[str, Any]) -> None:
        """Note that the node is in maintenance. Where it stood in its balancer stays noted, for its return."""
        self._update(step=None, passed=None, maintenance=maintenance)


@contextlib.contextmanager
def working(node: Node, step: str, check_mode: bool = False) -> Iterator[None]:
    """Hold the server for one step, after any that a killed controller left running. The run must keep its lock."""
    with node.store.locked(write=not check_mode):
        if check_mode:
            yield
            return
        progress = Progress(node)
        progress.check_lock()
        if step == "stop":
            progress.note(step, passed=None)  # what passed the gate was the server that now ends
        else:
            progress.note(step)
        yield
        progress.check_lock()
