"""A rollout's record on the node: who holds the lock, how far it got, and where the node stood in its balancer."""

from __future__ import annotations

import contextlib
import time
from dataclasses import asdict
from typing import Any, Iterator, Mapping

from .._base.errors import Refusal
from .._base.names import held_message
from .._base.store import Store
from .._patching.patcher import ZERO
from .node import Node
from .releases import Release
from .server import UNSETTLED, Server


class Progress:
    def __init__(self, server: Server) -> None:
        self.server, self.store = server, server.store
        # Apart from the steps' record and their file lock, behind which a second rollout would wait without a word.
        self.locks = Store(server.store.folder / "lock")

    def holder(self) -> dict[str, Any]:
        return self.locks.load("holder")

    def step(self) -> str:
        """Where an unfinished rollout stands."""
        return self._load().get("step") or ""

    def _load(self) -> dict[str, Any]:
        return self.store.load("rollout")

    def _update(self, **fields: object) -> None:
        self.store.save("rollout", {**self._load(), **fields})

    def _ours(self) -> bool:
        return bool(self.holder().get("run") == self.server.settings["run"])

    def lock(self, holder: Mapping[str, Any], stale: str, pending: bool) -> None:
        """`stale` is a run whose lock may be taken. Before anything changes, note what there is to go back to."""
        with self.locks.locked():
            held = self.holder()
            if held and held["run"] not in (holder["run"], stale):
                raise Refusal(held_message(held))
            self.locks.save("holder", dict(holder))
        releases = self.server.node.releases
        if pending and not releases.last_good():
            releases.begin(*self._as_found())
        if pending and not self.server.node.release and not self.step():
            releases.mark_undo()

    def unlock(self) -> None:
        if self._ours():
            self.locks.remove("holder")

    def check_lock(self) -> None:
        """Stop a rollout whose lock was taken from it."""
        held = self.holder()
        if self.server.settings["locked"] and held and not self._ours():
            raise Refusal(held_message(held), locked_out=True)

    def note(self, step: str, **fields: object) -> None:
        if self._ours():
            self._update(step=step, **fields)

    def _memory(self) -> str:
        """A node that an operator drained is in maintenance as far as a rollout is concerned."""
        return "balancer" if self._ours() else "balancer_by_hand"

    def balancer(self, now: Mapping[str, str] | None = None) -> Mapping[str, str] | None:
        """Where the node stood before its drain. Only the first sight counts: a resumed run finds it drained."""
        if now is not None and self._load().get(self._memory()) is None:
            self._update(**{self._memory(): now})
        return self._load().get(self._memory())

    def returned(self) -> None:
        if self.balancer() is not None:
            self._update(**{self._memory(): None})

    def finish(self) -> None:
        """What passed smoke becomes the last good release."""
        passed = self._load().get("passed")
        if passed is not None:
            server = self.server
            self.server.node.releases.promote(server.node.release or self._release(server.managed, passed))
        self._update(step=None, passed=None, balancer=None)

    def _release(self, managed: bool, smoke: Mapping[str, Any]) -> Release:
        server = self.server
        return {
            "generation": server.plan.current,
            "sets": server.node.patcher.stored(server.plan),
            "launch": asdict(server.launch) if managed else None,
            "probe": self.store.load("probe"),
            "smoke": smoke,
            "time": time.time(),
        }

    def _as_found(self) -> tuple[Release, Release]:
        """Generation zero, and what serves now. They differ where patches came first, by patch.yml."""
        server = self.server
        running = server.running()
        now = self._release(False, {})
        if running.process and server.node.declared.manager != "none":
            recorded = running.launch and server.service.last_launch()
            now["launch"] = asdict(recorded or server.service.found_launch(running.process))
        zero = {**now, "generation": ZERO, "sets": [], "probe": {}}
        patched = running.generation == server.on_disk != UNSETTLED if running.process else True
        return zero, now if patched else zero


@contextlib.contextmanager
def working(node: Node, step: str, check_mode: bool = False) -> Iterator[Server]:
    """One step on a server. It waits for a step that a killed controller left running."""
    server = Server(node)
    with node.server_store.locked(write=not check_mode):
        if not check_mode:
            progress = Progress(server)
            progress.check_lock()
            progress.note(step, **({"passed": None} if step == "stop" else {}))
        yield server
