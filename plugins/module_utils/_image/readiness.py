"""Whether the server has passed its gate. The gate runs in a process of its own, which outlives a probe's timeout."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._base import disk
from .._base.procs import Process
from .._base.settings import fill
from .._base.store import Store
from .._serving.client import Client
from . import instance

WAITING, PASSED, FAILED = "waiting", "passed", "failed"
LOADING, JUDGING = "loading", "judging"


@dataclass(frozen=True)
class Standing:
    state: str
    reason: str


@dataclass(frozen=True)
class GateRecord:
    """How far the gate of one process has come. `result` is as the report shows it."""

    server: Sequence[int] = (0, 0)  # its id and start time
    state: str = ""
    reason: str = ""
    expecting: bool = False  # it had the answers that `expect` hands over
    client: Mapping[str, Any] = field(default_factory=dict)  # how to reach /health
    result: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store) -> GateRecord:
        return fill(cls, store.load("gate"))

    def write(self, store: Store) -> None:
        store.save("gate", vars(self))

    @property
    def process(self) -> Process:
        return Process(*self.server)

    def settled(self, store: Store) -> bool:
        """A failure stays for the life of the process. A pass holds until there are answers to compare with."""
        passed = self.state == PASSED and self.expecting == ("expected" in store.names())
        return (passed or self.state == FAILED) and self.process.alive()


def standing(store: Store) -> Standing:
    """Starts nothing."""
    record = GateRecord.read(store)
    if record.settled(store):
        if record.state == PASSED and not Client(**record.client).healthy():
            return Standing(WAITING, "The server passed the gate, but doesn't answer /health now.")
        return Standing(record.state, record.reason)
    server = instance.server()
    if server:
        state = record.state if record.process == server else ""
        reasons = {LOADING: "The server is loading.", JUDGING: "The gate is running."}
        return Standing(WAITING, reasons.get(state, "The gate has yet to run."))
    if record.state == FAILED:
        return Standing(FAILED, record.reason)
    if instance.preparing():
        return Standing(WAITING, "`bi100 serve` is checking the cards and probing the kernels.")
    for other in instance.unseen():
        user = "".join(other.status("Uid")[:1])
        return Standing(WAITING, f"The server, process {other.pid}, can't be examined. Run bi100 as its user, {user}.")
    return Standing(WAITING, "No vLLM or SGLang server runs in this container.")


def ready(store: Store, wait: bool = True) -> Standing:
    """Starts the gate where it is due. `wait` for its result, unless the server is still loading."""
    with contextlib.suppress(OSError):
        os.utime(store.folder)  # which keeps it from being pruned
    server = None if GateRecord.read(store).settled(store) else instance.server()
    if server:
        disk.make_folder(store.folder)
        _start(store, server)
        while wait and GateRecord.read(store).state != LOADING and _running(store):
            time.sleep(0.2)
    return standing(store)


def _lock(store: Store) -> int | None:
    """None while the gate's process holds it."""
    descriptor = os.open(store.folder / "gate.lock", os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _running(store: Store) -> bool:
    with store.locked():  # so that a look isn't taken for the gate by another that would start it
        lock = _lock(store)
        if lock is not None:
            os.close(lock)
    return lock is None


def _start(store: Store, server: Process) -> None:
    with store.locked():
        lock = _lock(store)
    if lock is None:
        return
    if not GateRecord.read(store).settled(store):
        GateRecord((server.pid, server.start)).write(store)
        if not os.fork():
            try:
                os.setsid()
                for stream in range(3):  # an engine's `exec` waits for whoever holds them
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                from . import gate

                gate.hold(store, server)
            finally:
                os._exit(0)
    os.close(lock)
