"""The present run of this container: its processes, and its own folder inside the runtime folder.

Other containers may mount the same runtime folder.
"""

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
from .._serving import list_servers
from .._serving.command import of_process

_RUNS = Path(RUNTIME, "runs")
_DAY = 86400


def _mount_namespace(pid: object) -> str:
    """Return the name of a process's mount namespace, or nothing if we may not look into the process."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")
    return ""


def store() -> Store:
    """Return the folder of this run of the container. A restart gives a new folder, though the old files remain."""
    first = procs.find(1)
    started = first.start if first else None
    return Store(_RUNS / fingerprint([procs.boot_id(), _mount_namespace("self"), started]))


def is_serve(command: Sequence[str]) -> bool:
    """Return whether the command is `bi100 serve`, with or without a Python interpreter in front."""
    interpreted = command and os.path.basename(command[0]).startswith("python")
    words = [word for word in command[1:] if not word.startswith("-")] if interpreted else command
    return len(words) > 1 and os.path.basename(words[0]) == "bi100" and words[1] == "serve"


def _is_in_this_container(process: Process) -> bool:
    """Return whether the process shares our mount namespace. With --pid=host, we see other containers' too."""
    return _mount_namespace(process.pid) == _mount_namespace("self")


def preparing() -> bool:
    """Return whether `bi100 serve` is still running, and hasn't yet replaced itself with the server.

    Its arguments include the server's command, so it could be mistaken for the server.
    """
    return any(is_serve(process.command()) and _is_in_this_container(process) for process in procs.everyone())


def server() -> Process | None:
    """Return this container's server, if one runs.

    A site's own program that embeds vLLM is recognised only if `bi100 serve` started it.
    """
    servers = [process for process in list_servers.servers() if _is_in_this_container(process)]
    recorded = store().load("serve").get("process")
    if not servers and recorded and of_process(Process(*recorded).command()):
        servers = [Process(*recorded)]
    # Check `preparing` last. `bi100 serve` keeps its process id when it becomes the server, so the process that we
    # found may still be `bi100 serve`.
    if servers and not preparing() and servers[0].alive():
        return servers[0]
    return None


def _mount_ids(mountinfo: str) -> set[str]:
    return {line.partition(" ")[0] for line in mountinfo.splitlines()}


def _is_in_another_container(process: Process) -> bool:
    """Return whether a process has other mounts than ours. This works even if we may not read its namespace.

    Any user may read a process's table of mounts, and no two namespaces share a mount's id.
    """
    theirs = _mount_ids(process.read("mountinfo"))
    ours = _mount_ids(Path("/proc/self/mountinfo").read_text(errors="replace"))
    return bool(theirs) and theirs.isdisjoint(ours)


def unseen() -> list[Process]:
    """Return this container's servers that this user has no permission to examine."""
    hidden = (process for process in list_servers.servers() if not _mount_namespace(process.pid))
    return [process for process in hidden if not _is_in_another_container(process) and process.alive()]


def prune(runs: Path = _RUNS) -> None:
    """Delete the runs' folders that nothing has touched for a day, and the evidence that is older than every run left.

    Evidence is a worker's record of the kernels that it ran.
    """
    limit = time.time() - _DAY
    oldest = limit
    for folder in runs.glob("*"):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < limit:
                shutil.rmtree(folder)
            else:
                oldest = min([oldest, *(file.stat().st_mtime for file in folder.iterdir())])
    for path in runs.parent.glob("evidence/*.json"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < oldest:
                path.unlink()
