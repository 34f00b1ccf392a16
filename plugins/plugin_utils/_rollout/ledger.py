"""The ledger: what one run has found so far, shared between Ansible's worker processes.

Ansible's facts can't do this: a failed task sets none, and a fact cache would carry them into the next run. The ledger
is a folder inside Ansible's temporary folder, which only its user can open, and which is removed after the run.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import tempfile
import time
from pathlib import Path
from typing import TypeVar, cast
from urllib.parse import quote

from ansible import constants

from ...module_utils._balancers.base import Serving
from ...module_utils._base.store import fingerprint
from ...module_utils._base.vocabulary import ErrorCode
from .state import BackendSlot, Error, HostRun, Json, Schedule
from .undo import Undoing

Entry = TypeVar("Entry")


class Ledger:
    """Reads and writes the run's entries, one pickle file each. `run` is the run's id, and `started` its start time."""

    def __init__(self) -> None:
        temporary = Path(constants.DEFAULT_LOCAL_TMP)
        self.folder = temporary / "bi100"
        self.folder.mkdir(exist_ok=True)
        stamp = self.folder / "started"
        if not stamp.is_symlink():
            with contextlib.suppress(FileExistsError):
                stamp.symlink_to(str(time.time()))  # atomic, so that all workers agree
        self.started = float(os.readlink(stamp))
        second = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.started))
        microseconds = int(self.started * 1e6)
        self.run = f"{second}-{microseconds % 65536:04x}"  # the suffix tells two runs of one second apart

    def _read(self, name: str, blank: Entry) -> Entry:
        path = self.folder / quote(name, safe="")
        return cast(Entry, pickle.loads(path.read_bytes())) if path.exists() else blank

    def _write(self, name: str, entry: object) -> None:
        """Replace an entry whole. Unlike `disk.save`, this doesn't wait for the disk: no entry outlasts the run."""
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".draft", delete=False) as draft:
            pickle.dump(entry, draft)
        os.replace(draft.name, self.folder / quote(name, safe=""))

    def host(self, name: str) -> HostRun:
        return self._read(f"host-{name}", HostRun(name))

    def save_host(self, host: HostRun) -> None:
        self._write(f"host-{host.name}", host)

    def kept(self, host: str, topic: str) -> Json:
        """Return the data that an action has stored for later actions under this host and topic. It isn't reported."""
        return self._read(f"kept-{topic}-{host}", {})

    def keep(self, host: str, topic: str, value: Json) -> None:
        self._write(f"kept-{topic}-{host}", value)

    def serving(self, seat: BackendSlot) -> Serving:
        """Return the serving servers that this slot's balancer showed last, or nothing if it wasn't read yet."""
        return self._read(f"serving-{fingerprint(seat.balancer)}", {})

    def save_serving(self, seat: BackendSlot, serving: Serving) -> None:
        self._write(f"serving-{fingerprint(seat.balancer)}", serving)

    def undoing(self) -> Undoing:
        return self._read("undoing", Undoing())

    def save_undoing(self, undoing: Undoing) -> None:
        self._write("undoing", undoing)

    def schedule(self) -> Schedule:
        return self._read("schedule", Schedule())

    def begin(self, schedule: Schedule, halt: Error | None) -> None:
        """Enter the run's schedule, and the reason why it may not start, if there is one."""
        self._write("schedule", schedule)
        self._write("halt", halt)

    def halted(self) -> Error | None:
        return self._read("halt", None)

    def halt(self, reason: str, code: ErrorCode = ErrorCode.FAILED) -> None:
        """Let no further wave begin. The first reason is the one that is kept."""
        if not self.halted():
            self._write("halt", Error(code, reason))
