"""Keep a Molecule scenario's servers running from its `create` step to its `destroy` step.

Those steps are separate processes, so a background process, the holder, owns the servers in between.
"""

import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from lab import processes, system

LIFETIME = 3600  # seconds, should nobody call `down`
_MARKER = "BI100_LAB_HOLDER"


def main(folder: Path, hold: Callable[[], None], ready: str, why_not: Callable[[], str | None]) -> None:
    """Do what the calling script's first argument says: `up`, `down`, or `hold`, which only `up` gives.

    The function `hold` starts everything, writes the file `ready`, and never returns.
    """
    action = sys.argv[1]
    if action == "hold":
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, lambda *_: sys.exit())
        signal.alarm(LIFETIME)
        hold()
    elif action == "up":
        system.require(why_not())
        _up(folder, ready)
    else:
        _down(folder)


def _up(folder: Path, ready: str) -> None:
    """Run the calling script again as the holder, and wait until it has written the file `ready`."""
    folder.mkdir(parents=True)
    log = folder / "holder.log"
    holder = system.spawn(log, "setsid", "env", f"{_MARKER}={folder}", sys.executable, sys.argv[0], "hold")
    (folder / "holder").write_text(str(holder.pid))
    processes.wait_until(lambda: system.alive(holder, log) and (folder / ready).exists(), "the scenario", 1200)


def _down(folder: Path) -> None:
    """Have the holder stop its servers and end, and then remove the folder."""
    if pid := _running_holder(folder):
        os.kill(pid, signal.SIGTERM)
    processes.wait_until(lambda: not _running_holder(folder), "the scenario's servers to end", 300)
    shutil.rmtree(folder, ignore_errors=True)


def _running_holder(folder: Path) -> int | None:
    """Return the holder's process id if it still runs. The marker tells it from a later process with that id."""
    pid_file = folder / "holder"
    if not pid_file.exists():
        return None
    pid = int(pid_file.read_text())
    return pid if pid in processes.with_variable(_MARKER, str(folder)) else None
