"""This run of this container: its processes, and its folder in a runtime folder that others may share."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path
from typing import Sequence

from .._base import procs
from .._base.names import RUNTIME
from .._base.procs import Process
from .._base.store import Store, fingerprint
from .._serving import census
from .._serving.command import of_process

_RUNS = Path(RUNTIME, "runs")
_DAY = 86400


def _mounts(pid: object) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")
    return ""


def store() -> Store:
    """A restarted container has another, though it keeps its files."""
    first = procs.find(1)
    return Store(_RUNS / fingerprint([procs.boot_id(), _mounts("self"), first and first.start]))


def is_serve(command: Sequence[str]) -> bool:
    """Whether this is `bi100 serve`, as typed or as its interpreter shows it."""
    interpreted = command and os.path.basename(command[0]).startswith("python")
    words = [word for word in command[1:] if not word.startswith("-")] if interpreted else command
    return len(words) > 1 and os.path.basename(words[0]) == "bi100" and words[1] == "serve"


def _here(process: Process) -> bool:
    """With the host's process ids, other containers' servers show too."""
    return _mounts(process.pid) == _mounts("self")


def preparing() -> bool:
    """Whether `serve` has yet to become the server. Its command line holds the server's."""
    everyone = ((each, each.command()) for each in procs.everyone())
    return any(is_serve(command) and _here(each) for each, command in everyone)


def server() -> Process | None:
    """A site's own program around vLLM counts only where `serve` has become it."""
    found = [each for each in census.servers() if _here(each)]
    became = store().load("serve").get("process")
    if not found and became and of_process(Process(*became).command()):
        found = [Process(*became)]
    # Last, since the process that `serve` is keeps its id when it becomes the server.
    return found[0] if found and not preparing() and found[0].alive() else None


def _elsewhere(process: Process) -> bool:
    """Any user may read a process's table of mounts, and no two namespaces share a mount's id."""
    tables = process.read("mountinfo"), Path("/proc/self/mountinfo").read_text(errors="replace")
    theirs, ours = ({line.partition(" ")[0] for line in table.splitlines()} for table in tables)
    return bool(theirs) and theirs.isdisjoint(ours)


def unseen() -> list[Process]:
    """This container's servers that this user may not look into."""
    return [each for each in census.servers() if not _mounts(each.pid) and not _elsewhere(each) and each.alive()]


def prune(runs: Path = _RUNS) -> None:
    """Drop the folders that nothing has touched for a day, and the evidence that is older than all that stay."""
    oldest = limit = time.time() - _DAY
    for folder in runs.glob("*"):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < limit:
                shutil.rmtree(folder)
            else:
                oldest = min([oldest, *(each.stat().st_mtime for each in folder.iterdir())])
    for path in runs.parent.glob("evidence/*.json"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < oldest:
                path.unlink()
