"""The ways of starting and stopping a server that need no supervisor."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import BinaryIO, Sequence

from ..._base import disk, procs
from ..._base.errors import Failure, Refusal
from ..._base.machine import Machine
from ..launch import MARKER, Launch

LOG_BYTES = 4 << 20


class Manager:
    """Runs the server's command as a plain process group. `folder` is the server's own, in the node's state."""

    def __init__(self, machine: Machine, launch: Launch, folder: Path) -> None:
        self.machine, self.launch, self.folder = machine, launch, folder
        self.marker = (MARKER, str(folder))
        self.log_path = Path(launch.log or folder / "server.log")

    def check(self) -> None:
        """Refuse settings with which `start` could not work."""
        if not self.launch.command:
            raise Refusal("Set bi100_service_command, or bi100_service_manager=none on a node without a server.")

    def owns(self, server: procs.Process) -> bool:
        return server.environment().get(MARKER) == self.marker[1]

    def start(self) -> None:
        self._spawn(self.launch.command, self._new_log())

    def stop(self, timeout: float) -> None:
        """Ask the supervisor to stop. Whatever is left is ended by its process id."""

    def retire(self) -> None:
        """Make sure that it won't start the server again, now that another manager does."""

    def running(self) -> bool:
        """Whether a server that doesn't listen yet may still come up."""
        return bool(procs.family((), self.marker))

    def log_position(self) -> str:
        return str(self.log_path.stat().st_size if self.log_path.exists() else 0)

    def log(self, position: str = "") -> str:
        if not self.log_path.exists():
            return ""
        with self.log_path.open("rb") as stream:
            stream.seek(max(int(position or 0), self.log_path.stat().st_size - LOG_BYTES))
            return stream.read().decode(errors="replace")

    def _new_log(self) -> BinaryIO:
        """Our own log, after keeping the last boot's beside it."""
        path = self.folder / "server.log"
        disk.make_folder(self.folder)
        if path.exists():
            path.replace(self.folder / "server.log.1")
        return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab")

    def _spawn(self, command: Sequence[str], log: BinaryIO) -> subprocess.Popen[bytes]:
        context = self.launch.context(**dict([self.marker]))
        with log:
            return self.machine.spawn(command, context, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


class Commands(Manager):
    """The site's own start and stop commands."""

    _starter: subprocess.Popen[bytes] | None = None
    _left_a_server = False

    def check(self) -> None:
        if not (self.launch.start_command and self.launch.stop_command):
            raise Refusal("The manager `commands` needs bi100_service_start_command and bi100_service_stop_command.")

    def owns(self, server: procs.Process) -> bool:
        return super().owns(server) or is_engine(server)

    def start(self) -> None:
        self._starter = self._spawn(self.launch.start_command, self._new_log())

    def stop(self, timeout: float) -> None:
        # Its status is no guide: many a stop script fails when nothing runs. What it leaves is ended afterwards.
        self.machine.run(self.launch.stop_command, self.launch.context(), timeout=timeout)

    def running(self) -> bool:
        if not self._starter:
            return super().running()
        status = self._starter.poll()
        if status:
            raise Failure(f"bi100_service_start_command exited with status {status}.")
        marked = super().running()
        self._left_a_server |= marked and status == 0
        # A server that some other supervisor starts for the command has no marker, and only the deadline tells.
        return marked or not self._left_a_server


def is_engine(process: procs.Process) -> bool:
    """A guard against stopping something else that holds the port."""
    return any(name in word for word in process.command() for name in ("vllm", "sglang"))
