"""Who holds a rollout lock, and whether that run is still alive."""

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
    """The run that holds a lock, and its ansible-playbook process."""

    run: str
    user: str
    controller: str
    pid: int
    space: str = ""  # the boot and the PID namespace in which `pid` is valid


def _pid_namespace() -> str:
    """Return a name for this boot and our PID namespace.

    The host name isn't enough: containers may share one, and still not see each other's processes.
    """
    with contextlib.suppress(OSError):
        return f"{procs.boot_id()}/{os.readlink('/proc/self/ns/pid')}"
    return "no /proc"


def this_run(run: str) -> LockOwner:
    """Return this run as the holder of a lock."""
    playbook = multiprocessing.parent_process()  # an action runs in a child process of ansible-playbook
    pid = playbook.pid if playbook and playbook.pid else os.getpid()
    return LockOwner(run, getpass.getuser(), socket.gethostname(), pid, _pid_namespace())


def has_ended(holder: LockOwner) -> bool:
    """Return whether the holder's process is known to have ended. For a run on another controller this is False."""
    if holder.controller != socket.gethostname() or holder.space not in ("", _pid_namespace()):
        return False
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
