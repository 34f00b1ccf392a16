"""The server's command as a plain process group."""

from __future__ import annotations

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Sequence

from ..._base import disk
from .manager import Manager


class Spawned(Manager):
    """The manager `process`, which starts the server in the background, without a supervisor."""

    def start(self) -> None:
        self._spawn(self.launch.program())

    def next_log_position(self) -> str:
        return self.log_position() if self.launch.log else "0"

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a command with its output in the log. The previous server.log is first renamed to server.log.1."""
        path = self.folder / "server.log"
        disk.make_folder(self.folder)
        if path.exists():
            path.replace(self.folder / "server.log.1")
        with open(self._open_log(path), "ab") as log:
            return self.machine.spawn(command, self.marked(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _open_log(self, ours: Path) -> int:
        """Open the log for appending, and return its descriptor.

        If the launch restores a server that we found running, this is that server's original log file, provided that it
        still exists. Otherwise it is the file `ours`.
        """
        if self.launch.found and self.launch.manager == "process":
            with contextlib.suppress(OSError):
                return os.open(self.launch.log, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
            self.log_path = ours
        return os.open(ours, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
