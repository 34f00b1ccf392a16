"""A rollout's record on the node: who holds the lock, how far it got, and where the node stood in its balancer."""

from __future__ import annotations

import contextlib
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, Iterator, Mapping

from .._base.errors import Refusal
from .._base.names import UNREADABLE, held_message
from .._base.past import Stamp
from .._base.settings import fill
from .._base.store import Store
from .._patching.patcher import ZERO
from .._probing.records import ProbeRecord
from .._serving.launch import Launch
from .._serving.releases import Release, Releases
from .node import UNSETTLED, Node


@dataclass(frozen=True)
class RolloutRecord:
    step: str | None = None
    passed: Mapping[str, Any] | None = None  # the smoke record, once the gate has passed
    balancer: Mapping[str, str] | None = None  # the node's states before the rollout's drain
    balancer_by_hand: Mapping[str, str] | None = None  # and before an operator's


@dataclass(frozen=True)
class Locking:
    holder: Mapping[str, Any]
    stale: str  # a run whose lock may be taken
    pending: bool
    stamp: Mapping[str, Any]


@dataclass(frozen=True)
class Draining:
    balancer_now: Mapping[str, str]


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
            releases = self.node.releases if self.node.releases.good else self._as_found()
            onwards = self.node.target == "inventory"
            (releases.awaiting(Stamp(**asked.stamp)) if onwards else releases.turning_back()).write(self.store)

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
        """Where the node stood before its drain. Only the first sight counts: a resumed run finds it drained."""
        if now is not None and getattr(self.record(), self._memory()) is None:
            self._update(**{self._memory(): now})
        return getattr(self.record(), self._memory())

    def draining(self, now: Mapping[str, str]) -> Mapping[str, str] | None:
        if self._ours() and self.node.releases.attempt:
            self.node.releases.begun().write(self.store)
        return self.balancer(now)

    def returned(self) -> None:
        if self.balancer() is not None:
            self._update(**{self._memory(): None})

    def finish(self) -> None:
        """What passed smoke becomes the last good release."""
        passed, node = self.record().passed, self.node
        if passed is not None:
            release = node.release or self._release(node.launch if node.launch.managed else None, passed)
            node.releases.arrived(node.target, release).write(self.store)
        elif node.releases.half_way:  # only the drain failed
            node.releases.begun(False).write(self.store)
        self._update(step=None, passed=None, balancer=None)

    def _release(self, launch: Launch | None, smoke: Mapping[str, Any]) -> Release:
        plan, probe = self.node.plan, ProbeRecord.read(self.store).dump()
        return Release(plan.current, launch, self.node.patcher.stored(plan), probe, smoke, time.time())

    def _as_found(self) -> Releases:
        """Generation zero, and what serves now. They differ where patches came first, by patch.yml."""
        node, running, launch = self.node, self.node.running(), None
        if running.process and node.declared.managed:
            service = node.service
            launch = service.last_launch() if running.launch else service.manager.found_launch(running.process)
        now = self._release(launch, {})
        zero = replace(now, generation=ZERO, sets=[], probe={})
        patched = running.generation == node.on_disk != UNSETTLED if running.process else True
        return Releases(zero, [now if patched else zero])


@contextlib.contextmanager
def working(node: Node, step: str, check_mode: bool = False) -> Iterator[None]:
    """One step on a server. It waits for a step that a killed controller left running."""
    with node.store.locked(write=not check_mode):
        if not check_mode:
            progress = Progress(node)
            progress.check_lock()
            progress.note(step, **({"passed": None} if step == "stop" else {}))
        yield
