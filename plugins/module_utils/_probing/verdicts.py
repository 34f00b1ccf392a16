"""The folder through which the node's code and the running engine exchange files.

`verdicts/` has the probe's result for each kernel, which the engine reads. In `marks/`, the engine notes a kernel's
first launch until that has succeeded, so a mark left by a dead process disables the kernel. In `evidence/`, each worker
records which kernels it has run.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any, Iterable

from .._base import disk, procs
from .._base.errors import Failure
from .._base.machine import account
from .._base.procs import Process
from .._base.store import Store
from .records import Verdict


class Runtime:
    """The runtime folder of an engine that runs on this host."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verdicts = Store(folder / "verdicts")

    def prepare(self, user: str) -> None:
        """Give the folders that the engine writes to the service's user, and delete the evidence of ended processes."""
        for name in ("marks", "evidence"):
            self._share(self.folder / name, user)
        for path in of_ended_processes(self.folder.glob("evidence/*.json")):
            path.unlink(missing_ok=True)

    def publish(self, user: str) -> None:
        """Copy the verdicts to an engine that can't see this folder. On a host it can, so only a subclass acts here."""

    def _share(self, folder: Path, user: str) -> None:
        """Make a folder that belongs to the service's user."""
        owner = account(user)
        disk.make_folder(folder)
        if folder.stat().st_uid != owner.pw_uid:
            os.chown(folder, owner.pw_uid, owner.pw_gid)

    def verdicts(self) -> dict[str, Verdict]:
        return {name: Verdict(self._verdicts.load(name)) for name in self._verdicts.names()}

    def keep(self, verdict: Verdict) -> None:
        if not re.fullmatch(r"[0-9a-f]+", verdict.fingerprint):
            raise Failure(f"A check gave {verdict.fingerprint!r} as a fingerprint, which isn't hexadecimal.")
        self._verdicts.save(verdict.fingerprint, dict(verdict.fields), 0o644)

    def withdraw(self, fingerprint: str) -> None:
        """Delete a kernel's verdict, but not its first-launch marks."""
        self._verdicts.remove(fingerprint)

    def forget(self, fingerprints: Iterable[str]) -> None:
        """Delete these kernels' verdicts, and also the first-launch marks that would keep them disabled."""
        for name in fingerprints:
            self.withdraw(name)
            for mark in self.folder.glob(f"marks/{name}.*"):
                mark.unlink(missing_ok=True)

    def hung(self) -> list[dict[str, str]]:
        """Return the card and the family of each kernel that has hung."""
        hangs = (verdict.fields for verdict in self.verdicts().values() if verdict.verdict == "hung")
        return [{"card": hang.get("card", ""), "family": hang.get("family", "")} for hang in hangs]

    def evidence(self, processes: Iterable[Process]) -> list[dict[str, Any]]:
        """Return the records that these worker processes wrote of the kernels they ran, sorted by rank.

        A record from an earlier boot, or from an earlier process with the same id, is ignored.
        """
        records = self._records(f"{process.own_pid()}-{process.start}.json" for process in processes)
        of_this_boot = [record for record in records if record.get("boot_id") == procs.boot_id()]
        return sorted(of_this_boot, key=lambda record: record["rank"])

    def _records(self, names: Iterable[str]) -> list[dict[str, Any]]:
        paths = (self.folder / "evidence" / name for name in names)
        return [_read(path) for path in paths if path.exists()]


def of_ended_processes(evidence: Iterable[Path]) -> set[Path]:
    """Return the evidence files whose process has ended.

    A file is named `<pid>-<start time>.json`. We match the start time, because a process in a container has another id
    there than on the host, but the same start time.
    """
    starts = {str(process.start) for process in procs.everyone()}
    return {path for path in evidence if path.stem.rpartition("-")[2] not in starts}


def _read(path: Path) -> dict[str, Any]:
    """Return a worker's record, or an empty one if it stays unreadable."""
    for _ in range(10):  # the worker may be writing it
        with contextlib.suppress(ValueError):
            return dict(json.loads(path.read_bytes()))
        time.sleep(0.02)
    return {}
