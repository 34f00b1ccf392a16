"""A process that holds a scenario's servers from its `create` to its `destroy`, with BI100_LAB as its folder."""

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
    """Run by a script with `up` or `down`. `hold` starts everything, writes the file `ready`, and never returns."""

    def holding() -> list[int]:
        pid = int((folder / "holder").read_text()) if (folder / "holder").exists() else 0
        return [marked for marked in processes.with_variable(_MARKER, str(folder)) if marked == pid]

    if sys.argv[1] == "hold":
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, lambda *_: sys.exit())
        signal.alarm(LIFETIME)
        hold()
    elif sys.argv[1] == "up":
        system.require(why_not())
        folder.mkdir(parents=True)
        log = folder / "holder.log"
        holder = system.spawn(log, "setsid", "env", f"{_MARKER}={folder}", sys.executable, sys.argv[0], "hold")
        (folder / "holder").write_text(str(holder.pid))
        processes.wait_until(lambda: system.alive(holder, log) and (folder / ready).exists(), "the scenario", 1200)
    else:
        for pid in holding():
            os.kill(pid, signal.SIGTERM)
        processes.wait_until(lambda: not holding(), "the scenario's servers to end", 300)
        shutil.rmtree(folder, ignore_errors=True)
