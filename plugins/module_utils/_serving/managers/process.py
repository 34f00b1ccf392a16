"""The server's command as a plain process group."""

from __future__ import annotations

import os
import subprocess
from typing import Sequence

from ..._base import disk
from .manager import Manager


class Spawned(Manager):
    def start(self) -> None:
        self._spawn(self.launch.command)

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """With a new log of our own, after keeping the last boot's beside it."""
        path = self.folder / "server.log"
        disk.make_folder(self.folder)
        if path.exists():
            path.replace(self.folder / "server.log.1")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
            return self.machine.spawn(command, self.marked(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
