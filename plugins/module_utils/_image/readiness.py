"""`bi100 ready`: start the gate when it is due, and report its result.

The gate runs in a process of its own, so it goes on when the platform's readiness probe times out.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time

from .._base import disk
from .._base.procs import Process
from .._base.store import Store
from . import instance
from .standing import LOADING, GateRecord, Readiness, standing


def ready(store: Store, wait: bool = True) -> Readiness:
    """Start the gate if it is due, and return whether the server has passed.

    With `wait`, the gate's result is waited for, unless the server is still loading.
    """
    with contextlib.suppress(OSError):
        os.utime(store.folder)  # so that `instance.prune` keeps the folder
    server = None if GateRecord.read(store).settled(store) else instance.server()
    if server:
        disk.make_folder(store.folder)
        _start_gate(store, server)
        while wait and GateRecord.read(store).state != LOADING and _gate_is_running(store):
            time.sleep(0.2)
    return standing(store)


def _try_lock(store: Store) -> int | None:
    """Take the gate's lock and return its descriptor, or None while the gate's process holds it."""
    descriptor = os.open(store.folder / "gate.lock", os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _gate_is_running(store: Store) -> bool:
    # Testing the gate's lock means holding it for a moment. The store's lock keeps `_start_gate` in another process
    # from mistaking that for a running gate.
    with store.locked():
        lock = _try_lock(store)
        if lock is not None:
            os.close(lock)
    return lock is None


def _start_gate(store: Store, server: Process) -> None:
    """Fork a process that runs the gate and holds its lock. Do nothing if the gate is running or has a result."""
    with store.locked():
        lock = _try_lock(store)
    if lock is None:
        return
    if not GateRecord.read(store).settled(store):
        GateRecord((server.pid, server.start)).write(store)
        if os.fork() == 0:
            try:
                os.setsid()
                # Release the standard streams, since the platform's `exec` waits until they are closed.
                for stream in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                from . import gate

                gate.hold(store, server)
            finally:
                os._exit(0)
    os.close(lock)
