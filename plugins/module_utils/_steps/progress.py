"""A rollout's record on the node: who holds the lock, how far it got, and where the node stood in its balancer."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Iterator, Mapping, Sequence

from .._balancers.base import States
from .._balancers.states import completed
from .._base.errors import Refusal
from .._base.jobs import InMaintenance, Rollout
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
    """The stored progress of a node's rollout."""

    step: str | None = None  # the step in progress; None if no rollout is unfinished
    passed: Mapping[str, Any] | None = None  # the gate's result, once the gate has passed
    balancer: States | None = None  # the node's states before the rollout's drain
    balancer_by_hand: States | None = None  # the same, for a drain that an operator ran outside a rollout
    maintenance: Mapping[str, Any] | None = None  # its reason, user and time
    doubted: Sequence[str] = ()  # earlier releases that got the full gate again, and haven't passed it


@dataclass(frozen=True)
class Locking:
    """What the action sends for taking the lock."""

    holder: Mapping[str, Any]
    stale: str  # the id of a run whose lock may be taken over
    pending: bool  # this run will change the node
    stamp: Mapping[str, Any] | None  # identifies the rollout; None if the node stays on its last good release


class Progress:
    """Reads and writes a node's lock, and the record of its rollout."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.store = node.store
        # The lock has a store of its own. A running step holds the file lock of the main store, so a second rollout
        # would wait there silently instead of being refused.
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
        """Take the lock, or refuse if another run holds it.

        If the run will change the node, also store its releases, so that there is one to roll back to.
        """
        with self.locks.locked():
            held = self.lock_owner()
            if held and held["run"] not in (request.holder["run"], request.stale):
                raise Refusal(held_message(held), code=ErrorCode.LOCKED)
            self.locks.save("holder", dict(request.holder))
        if request.pending:
            self._releases_with_attempt(request.stamp).write(self.store)

    def _releases_with_attempt(self, stamp: Mapping[str, Any] | None) -> Releases:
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
        """Fail if another run has taken this run's lock, even if that run has ended since."""
        if self.node.call.locked and not self.is_ours():
            held = self.lock_owner()
            message = held_message(held) if held else "Another run has taken this run's lock, and has ended."
            raise Refusal(message, code=ErrorCode.LOCK_LOST)

    def note(self, step: str, **fields: object) -> None:
        """Store the step at which the rollout stands, if this run holds the lock."""
        if self.is_ours():
            self._update(step=step, **fields)

    def _states_field(self) -> str:
        """Return the name of the record's field that holds the balancer states from before the drain.

        An operator's drain has a field of its own, so that a rollout treats that node as parked, and leaves it drained.
        """
        return "balancer" if self.is_ours() else "balancer_by_hand"

    def balancer(self) -> States | None:
        """Return the states that the node had in its balancers before its drain."""
        states: States | None = getattr(self.record(), self._states_field())
        return states

    def note_drain(self, now: States, afresh: bool, changes_release: bool) -> None:
        """Store the node's balancer states before a drain, and mark the rollout as begun.

        States that were stored earlier are kept unless `afresh`, because a resumed run finds the node already drained.
        If the job returns the node from maintenance, this also clears the maintenance.
        """
        if self.is_ours() and changes_release and self.node.releases.attempt:
            self.node.releases.with_begun().write(self.store)
        if self.is_ours() and self.node.traits.in_maintenance is InMaintenance.RETURNS:
            self._update(maintenance=None)  # from here on, it counts as a node with an unfinished rollout
        earlier = None if afresh else self.balancer()
        self._update(**{self._states_field(): completed(earlier or {}, now)})

    def note_return(self) -> None:
        """Forget the states before the drain, since the node has them again."""
        if self.balancer() is not None:
            self._update(**{self._states_field(): None})

    def mark_unproven(self, release: Release) -> None:
        """Mark an earlier release as unproven. Until it passes, a rollback to it gets the full gate too."""
        if self.is_ours():
            self._update(doubted=sorted({*self.record().doubted, release.own_name}))

    def trusts_the_release(self) -> bool:
        """Return whether the node returns to a proven release, for which the lighter rollback gate is enough."""
        release = self.node.release_to_restore
        if not release or self.node.traits.full_gate:
            return False
        return release.own_name not in self.record().doubted

    def finish(self) -> None:
        """Clear the rollout's progress. If a release has passed the gate, store it as the last good one."""
        record = self.record()
        node = self.node
        doubted = set(record.doubted)
        if record.passed is not None:
            if proven := node.kept_release():
                doubted.discard(proven.own_name)
            release = node.release_to_restore
            if not release:
                release = node.as_release(node.launch if node.launch.managed else None, record.passed)
            node.releases.arrived(node.target, release).write(self.store)
        elif node.releases.half_way:  # only the drain failed
            node.releases.with_begun(False).write(self.store)
        # Empty states mean that an operator drained the node through bi100_drain_tasks. This rollout has run
        # bi100_return_tasks, so that drain is over too.
        by_hand = record.balancer_by_hand or None
        self._update(step=None, passed=None, balancer=None, balancer_by_hand=by_hand, doubted=sorted(doubted))

    def set_aside(self, maintenance: Mapping[str, Any]) -> None:
        """Store that the node is in maintenance. Its earlier balancer states are kept for its return."""
        self._update(step=None, passed=None, maintenance=maintenance)


@contextlib.contextmanager
def working(node: Node, step: str, check_mode: bool = False) -> Iterator[None]:
    """Hold the server's file lock for one step, and store that step as the one in progress.

    The file lock makes us wait for a step that a killed controller left running. The run's own lock is checked before
    and after the step.
    """
    with node.store.locked(write=not check_mode):
        if check_mode:
            yield
            return
        progress = Progress(node)
        progress.check_lock()
        if step == "stop":
            progress.note(step, passed=None)  # a stored pass was for the server that now stops
        else:
            progress.note(step)
        yield
        progress.check_lock()
