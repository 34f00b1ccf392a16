"""The folder that the node shares with the engine: verdicts, first-launch marks and evidence."""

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
        """Let the service's user write, and drop the evidence of processes that have ended."""
        for name in ("marks", "evidence"):
            self._share(self.folder / name, user)
        for path in of_ended_processes(self.folder.glob("evidence/*.json")):
            path.unlink(missing_ok=True)

    def publish(self, user: str) -> None:
        """Take the verdicts to the engine, where it doesn't see this folder."""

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
        """Drop a verdict, and leave its kernel's marks."""
        self._verdicts.remove(fingerprint)

    def forget(self, fingerprints: Iterable[str]) -> None:
        """Drop these verdicts, and the marks that bar their kernels."""
        for name in fingerprints:
            self.withdraw(name)
            for mark in self.folder.glob(f"marks/{name}.*"):
                mark.unlink(missing_ok=True)

    def hung(self) -> list[dict[str, str]]:
        """Return the card and the family of each kernel that has hung."""
        hangs = (verdict.fields for verdict in self.verdicts().values() if verdict.verdict == "hung")
        return [{"card": hang.get("card", ""), "family": hang.get("family", "")} for hang in hangs]

    def evidence(self, processes: Iterable[Process]) -> list[dict[str, Any]]:
        """Return the records of these live processes, by rank. Those of an earlier boot or a reused id don't count."""
        records = self._records(f"{process.own_pid()}-{process.start}.json" for process in processes)
        of_this_boot = [record for record in records if record.get("boot_id") == procs.boot_id()]
        return sorted(of_this_boot, key=lambda record: record["rank"])

    def _records(self, names: Iterable[str]) -> list[dict[str, Any]]:
        paths = (self.folder / "evidence" / name for name in names)
        return [_read(path) for path in paths if path.exists()]


def of_ended_processes(evidence: Iterable[Path]) -> set[Path]:
    """Return the records whose process has ended.

    The start time in a record's name tells, since unlike the process id it is the same in a container.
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
