"""Remove the cgroups and the mount that Docker and podman make for their containers, and never remove themselves.

All the lab's engines on a machine share these. So the last engine to end removes those that weren't there before the
first began.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import system

# This file lists the cgroups and the mount that existed before the first engine began. Every running engine holds a
# shared lock on it.
_LEDGER = Path("/run/bi100-lab-engines")
_NETNS = "/run/netns"


def _present() -> list[str]:
    """Return the engines' cgroups, each before its parent, and their mount."""
    mounts = system.mounts()
    hierarchies = [point for point, kind in mounts.items() if kind.startswith("cgroup")]
    parents = [f"{top}/{name}" for top in hierarchies for name in ("docker", "libpod_parent")]
    cgroups = [folder for parent in parents for folder, _, _ in os.walk(parent, topdown=False)]
    return [*cgroups, _NETNS] if _NETNS in mounts else cgroups


def _remove(path: str) -> None:
    """Remove one cgroup or the mount, unless it is in use."""
    with suppress(OSError, RuntimeError):  # the kernel refuses what something else has begun to use
        if path == _NETNS:
            system.run("umount", path)
        else:
            os.rmdir(path)


def _remove_all_but(there_before: list[str]) -> None:
    for path in _present():
        if path not in there_before:
            _remove(path)


@contextmanager
def removed_afterwards() -> Iterator[None]:
    """Wrap the whole life of one engine. If it is the last to end, remove what the engines have left on the machine."""
    with _LEDGER.open("a+") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_SH)
        if not _LEDGER.read_text():
            print(*_present(), file=ledger, flush=True)
        try:
            yield
        finally:
            fcntl.flock(ledger, fcntl.LOCK_UN)
            with suppress(BlockingIOError):  # another engine still runs
                fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # It is empty if another engine ended at the same time, and has cleaned up already.
                noted = _LEDGER.read_text()
                if noted:
                    _remove_all_but(noted.split())
                ledger.truncate(0)
