"""A rollout's record on the node: who holds the lock, how far it got, and where the node stood in its balancer."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Iterator, Mapping

from .._balancers.states import completed
from .._base.errors import Refusal
from .._base.names import MAINTENANCE, RESTART, RETURN, UNREADABLE, held_message
from .._base.past import Stamp
from .._base.settings import fill
from .._base.store import Store
from .node import Node


@dataclass(frozen=True)
class RolloutRecord:
    step: str | None = None
    passed: Mapping[str, Any] | None = None  # the smoke record, once the gate has passed
    balancer: Mapping[str, str] | None = None  # the node's states before the rollout's drain
    balancer_by_hand: Mapping[str, str] | None = None  # and before an operator's
    maintenance: Mapping[str, Any] | None = None  # its reason, user and time


@dataclass(frozen=True)
class Locking:
    holder: Mapping[str, Any]
    stale: str  # a run whose lock may be taken
    pending: bool
    stamp: Mapping[str, Any]


@dataclass(frozen=True)
class Draining:
    balancer_now: Mapping[str, str]


@dataclass(frozen=True)
class Leaving:
    marker: Mapping[str, Any]


class Progress:
    def __init__(self, node: Node) -> None:
        self.node, self.store = node, node.store
        # Apart from the steps' record and their file lock, behind which a second rollout would wait without a word.
        self.locks = Store(node.store.folder / "lock")

    def holder(self) -> dict[str, Any]:
        with contextlib.suppress(Refusal):
            held = self.locks.load("holder")
            if not self.locks.names() or held.keys() >= UNREADABLE.keys():
                return held
        return dict(UNREADABLE)

    def step(self) -> str:
        """Where an unfinished rollout stands."""
        return self.record().step or ""

    def left_out(self) -> bool:
        """Whether an unfinished rollout has the node out of its balancer."""
        return self.step() not in ("", "returned", "done")

    def record(self) -> RolloutRecord:
        return fill(RolloutRecord, self.store.load("rollout"))

    def _update(self, **fields: Any) -> None:
        self.store.save("rollout", asdict(replace(self.record(), **fields)))

    def _ours(self) -> bool:
        return bool(self.holder().get("run") == self.node.call.run)

    def lock(self, asked: Locking) -> None:
        """Before anything changes, note what there is to go back to."""
        with self.locks.locked():
            held = self.holder()
            if held and held["run"] not in (asked.holder["run"], asked.stale):
                raise Refusal(held_message(held))
            self.locks.save("holder", dict(asked.holder))
        if asked.pending:
            releases = self.node.releases if self.node.releases.good else self.node.as_found
            if self._changes_release():
                onwards = self.node.target == "inventory"
                releases = releases.awaiting(Stamp(**asked.stamp)) if onwards else releases.turning_back()
            releases.write(self.store)

    def _changes_release(self) -> bool:
        return self.node.call.job not in (RESTART, MAINTENANCE)

    def unlock(self) -> None:
        if self._ours():
            self.locks.remove("holder")

    def check_lock(self) -> None:
        """Stop a rollout whose lock was taken from it."""
        held = self.holder()
        if self.node.call.locked and held and not self._ours():
            raise Refusal(held_message(held), locked_out=True)

    def note(self, step: str, **fields: object) -> None:
        if self._ours():
            self._update(step=step, **fields)

    def _memory(self) -> str:
        """A node that an operator drained is in maintenance as far as a rollout is concerned."""
        return "balancer" if self._ours() else "balancer_by_hand"

    def balancer(self, now: Mapping[str, str] | None = None) -> Mapping[str, str] | None:
        """Where the node stood before its drain. Only a line's first sight counts: a resumed run finds it drained."""
        if now is not None:
            stored = getattr(self.record(), self._memory()) or {}
            self._update(**{self._memory(): completed(stored, now)})
        return getattr(self.record(), self._memory())

    def draining(self, now: Mapping[str, str]) -> Mapping[str, str] | None:
        """From here on, a node that returns from maintenance is like any that a rollout has half done."""
        if self._ours() and self.node.releases.attempt and self._changes_release():
            self.node.releases.begun().write(self.store)
        if self._ours() and self.node.call.job == RETURN:
            self._update(maintenance=None)
        return self.balancer(now)

    def returned(self) -> None:
        if self.balancer() is not None:
            self._update(**{self._memory(): None})

    def finish(self) -> None:
        """What passed smoke becomes the last good release."""
        passed, node = self.record().passed, self.node
        if passed is not None:
            release = node.release or node.as_release(node.launch if node.launch.managed else None, passed)
            node.releases.arrived(node.target, release).write(self.store)
        elif node.releases.half_way:  # only the drain failed
            node.releases.begun(False).write(self.store)
        self._update(step=None, passed=None, balancer=None)

    def set_aside(self, maintenance: Mapping[str, Any]) -> None:
        """Where the node stood in its balancer stays noted, for its return."""
        self._update(step=None, passed=None, maintenance=maintenance)


@contextlib.contextmanager
def working(node: Node, step: str, check_mode: bool = False) -> Iterator[None]:
    """One step on a server. It waits for a step that a killed controller left running."""
    with node.store.locked(write=not check_mode):
        if not check_mode:
            progress = Progress(node)
            progress.check_lock()
            progress.note(step, **({"passed": None} if step == "stop" else {}))
        yield
