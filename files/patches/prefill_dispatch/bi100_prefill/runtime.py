"""The folder in which the node and the engine exchange files, as docs/writing-patches.md describes it.

It holds the verdicts, each worker's evidence, and marks: empty files that exist during a kernel's first launch. If any
of it is missing or can't be written, the server goes on serving.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from .verdict import Verdict

FORMAT = 1
DIED = Verdict("crashed", "a server died or hung in its first launch; set bi100_probe_again to retry")
NO_PREFILL = {
    "path": "unknown",
    "kernel": "",
    "reason": "no prefill has read the paged cache",
    "calls": {},
    "cached_calls": {},
    "fingerprints": {},
    "geometry": "",
}


def start_time(pid: int) -> int | None:
    """Return when a process started, in clock ticks after the boot, or None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    is_zombie = fields[0] == b"Z"
    return None if is_zombie else int(fields[19])  # field 22 in proc(5)


def process_name(pid: int) -> str:
    """Return a name for a process that a later one with the same id won't have."""
    return f"{pid}-{start_time(pid)}"


def _is_alive(name: str) -> bool:
    """Return whether the process with this `process_name` still runs."""
    pid = name.partition("-")[0]
    return pid.isdecimal() and name == process_name(int(pid))


@dataclass(frozen=True)
class Runtime:
    """The runtime folder, and the generation: the hash of the patched files that this process runs."""

    generation: str | None = None
    folder: Path | None = None

    @classmethod
    @cache
    def from_stamp(cls) -> Runtime:
        """Return the runtime that stamp.json names, which the node writes when it patches.

        It is read once, when vLLM is imported, so that it describes this process's code even if the files change later.
        """
        try:
            stamp = json.loads(Path(__file__).with_name("stamp.json").read_bytes())
            return cls(stamp["generation"], Path(stamp["runtime_dir"]))
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    @cached_property
    def evidence(self) -> EvidenceFile:
        """This worker's evidence. It is opened on first use, when the worker has its rank."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return EvidenceFile(self, torch.distributed.get_rank(), torch.distributed.get_world_size())
        return EvidenceFile(self, 0, 1)

    def verdict(self, fingerprint: str) -> Verdict | None:
        """Return the stored verdict for a fingerprint, or None if there is none that can be read."""
        if self.folder:
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                record = json.loads((self.folder / "verdicts" / f"{fingerprint}.json").read_bytes())
                return Verdict.from_record(record) if record["format"] == FORMAT else None
        return None

    def mark(self, fingerprint: str) -> None:
        """Create the mark that says that this process is in a kernel's first launch.

        It is synced to disk, since a card that hangs may force the operator to cut the power.
        """
        if self.folder:
            with suppress(OSError):
                self._own_mark(self.folder, fingerprint).touch()
                descriptor = os.open(self.folder / "marks", os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def unmark(self, fingerprint: str) -> None:
        """Remove this process's mark, once the first launch is over."""
        if self.folder:
            with suppress(OSError):
                self._own_mark(self.folder, fingerprint).unlink()

    def died_in(self, fingerprint: str) -> bool:
        """Return whether a process has ended during this kernel's first launch, and so left its mark.

        The mark of a live process doesn't count: that is another rank, which is still launching the kernel.
        """
        if self.folder:
            with suppress(OSError):
                marks = (self.folder / "marks").glob(f"{fingerprint}.*")
                return any(not _is_alive(mark.suffix.removeprefix(".")) for mark in marks)
        return False

    @staticmethod
    def _own_mark(folder: Path, fingerprint: str) -> Path:
        return folder / "marks" / f"{fingerprint}.{process_name(os.getpid())}"


class EvidenceFile:
    """The file in which this worker records which kernels it ran.

    It stays open, and each update is a single write, which keeps the cost for each engine step low.
    """

    def __init__(self, runtime: Runtime, rank: int, world_size: int) -> None:
        self._descriptor: int | None = None
        self._size = 0
        self._record: dict[str, Any] = {}
        if runtime.folder is None:
            return
        with suppress(OSError):
            self._record = {
                "format": FORMAT,
                "pid": os.getpid(),
                "start": start_time(os.getpid()),
                "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
                "rank": rank,
                "world_size": world_size,
                "generation": runtime.generation,
                **NO_PREFILL,
            }
            path = runtime.folder / "evidence" / f"{process_name(os.getpid())}.json"
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)

    def write(self, **fields: object) -> None:
        """Update the record. Fields that aren't given stay as they were."""
        if self._descriptor is not None:
            self._record.update(fields)
            # The file is overwritten in place, so pad with blanks to cover all of a longer earlier record.
            record = json.dumps(self._record).encode().ljust(self._size)
            self._size = len(record)
            with suppress(OSError):
                os.pwrite(self._descriptor, record, 0)
