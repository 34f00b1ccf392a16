"""Who holds a rollout lock, and whether they are still there."""

from __future__ import annotations

import getpass
import multiprocessing
import os
import socket
from dataclasses import dataclass


@dataclass(frozen=True)
class Holder:
    run: str
    user: str
    controller: str
    pid: int


def this_run(run: str) -> Holder:
    playbook = multiprocessing.parent_process()  # an action runs in a worker
    return Holder(run, getpass.getuser(), socket.gethostname(), (playbook and playbook.pid) or os.getpid())


def has_ended(holder: Holder) -> bool:
    """True only for a process of this controller that is gone. Of another controller's we can't know."""
    if holder.controller != socket.gethostname():
        return False
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
