"""Who holds a rollout lock, and whether they are still there."""

from __future__ import annotations

import contextlib
import getpass
import multiprocessing
import os
import socket
from dataclasses import dataclass

from ...module_utils._base import procs


@dataclass(frozen=True)
class LockOwner:
    run: str
    user: str
    controller: str
    pid: int
    space: str = ""  # in which that id has a meaning


def _space() -> str:
    """Return a name for the space of our process ids.

    Containers may share a host name, and still not see each other's processes.
    """
    with contextlib.suppress(OSError):
        return f"{procs.boot_id()}/{os.readlink('/proc/self/ns/pid')}"
    return "no /proc"


def this_run(run: str) -> LockOwner:
    """Return this run as the holder of a lock."""
    playbook = multiprocessing.parent_process()  # an action runs in a worker
    pid = playbook.pid if playbook and playbook.pid else os.getpid()
    return LockOwner(run, getpass.getuser(), socket.gethostname(), pid, _space())


def has_ended(holder: LockOwner) -> bool:
    """Return whether the holder was a process of this controller, and is gone. Of another's we can't know."""
    if holder.controller != socket.gethostname() or holder.space not in ("", _space()):
        return False
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
