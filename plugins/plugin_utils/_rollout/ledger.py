"""What one run has found so far, shared between Ansible's workers.

Facts can't do this: a failed task sets none, and a fact cache would carry them into the next run. The folder lies in
Ansible's own temporary one, so it lasts exactly as long as the run.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants

Record = dict[str, Any]


class Ledger:
    def __init__(self) -> None:
        temporary = Path(constants.DEFAULT_LOCAL_TMP)
        self.folder = temporary / "bi100"
        self.folder.mkdir(exist_ok=True)
        stamp = self.folder / "started"
        if not stamp.is_symlink():
            with contextlib.suppress(FileExistsError):
                stamp.symlink_to(str(time.time()))  # atomic, so that all workers agree
        self.started = float(os.readlink(stamp))
        self.run = (
            time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime(self.started)) + f"{int(self.started * 1e6) % 65536:04x}"
        )

    def _read(self, name: str) -> Record:
        path = self.folder / f"{name}.json"
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def _write(self, name: str, record: Record) -> None:
        draft = self.folder / f"{os.getpid()}.draft"
        draft.write_text(json.dumps(record))
        draft.replace(self.folder / f"{name}.json")

    def host(self, name: str) -> Record:
        return self._read(f"host-{quote(name, safe='')}")

    def save_host(self, name: str, record: Record) -> None:
        self._write(f"host-{quote(name, safe='')}", record)

    def schedule(self) -> Record:
        """The fleet's `hosts`, its `waves`, and its `floor`."""
        return self._read("schedule")

    def save_schedule(self, schedule: Record) -> None:
        self._write("schedule", schedule)
        self._write("halt", {})

    def halted(self) -> str:
        return str(self._read("halt").get("reason", ""))

    def halt(self, reason: str) -> None:
        if not self.halted():
            self._write("halt", {"reason": reason})
