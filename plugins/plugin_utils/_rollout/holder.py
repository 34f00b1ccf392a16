"""Who holds a rollout lock, and whether they are still there."""

from __future__ import annotations

import getpass
import multiprocessing
import os
import socket
from collections.abc import Mapping
from typing import Any


def this_run(run: str) -> dict[str, Any]:
    playbook = multiprocessing.parent_process()  # an action runs in a worker
    pid = playbook.pid if playbook else os.getpid()
    return {"run": run, "user": getpass.getuser(), "controller": socket.gethostname(), "pid": pid}


def has_ended(holder: Mapping[str, Any]) -> bool:
    """True only for a process of this controller that is gone. Of another controller's we can't know."""
    if holder["controller"] != socket.gethostname():
        return False
    try:
        os.kill(holder["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
