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
        self._verdicts.remove(fingerprint)

    def forget(self, fingerprints: Iterable[str]) -> None:
        """Drop these verdicts, and the marks that bar their kernels."""
        for name in fingerprints:
            self.withdraw(name)
            for mark in self.folder.glob(f"marks/{name}.*"):
                mark.unlink(missing_ok=True)

    def hung(self) -> list[dict[str, str]]:
        bad = (each.fields for each in self.verdicts().values() if each.verdict == "hung")
        return [{"card": verdict.get("card", ""), "family": verdict.get("family", "")} for verdict in bad]

    def evidence(self, processes: Iterable[Process]) -> list[dict[str, Any]]:
        """The records of these live processes, by rank. One of an earlier boot or of a reused id has another name."""
        records = self._records(f"{process.own_pid()}-{process.start}.json" for process in processes)
        return sorted((r for r in records if r.get("boot_id") == procs.boot_id()), key=lambda record: record["rank"])

    def _records(self, names: Iterable[str]) -> list[dict[str, Any]]:
        paths = (self.folder / "evidence" / name for name in names)
        return [_read(path) for path in paths if path.exists()]


def of_ended_processes(evidence: Iterable[Path]) -> set[Path]:
    """Judged by the start time in a record's name, which unlike its process id is the same in a container."""
    starts = {str(process.start) for process in procs.everyone()}
    return {path for path in evidence if path.stem.rpartition("-")[2] not in starts}


def _read(path: Path) -> dict[str, Any]:
    for _ in range(10):  # the worker may be writing it
        with contextlib.suppress(ValueError):
            return dict(json.loads(path.read_bytes()))
        time.sleep(0.02)
    return {}
