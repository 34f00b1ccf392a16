"""The site's own start and stop commands."""

from __future__ import annotations

import subprocess

from ..._base import procs
from ..._base.errors import Failure, Refusal
from ..launch import MARKER
from ..list_servers import is_engine
from .process import Spawned


class Commands(Spawned):
    """Starts and stops the server by bi100_service_start_command and bi100_service_stop_command."""

    passes_env = False
    the_sites_own = True
    _starter: subprocess.Popen[bytes] | None = None
    _left_a_server = False  # the start command has ended, and a process with our marker outlived it

    def check(self) -> None:
        if not (self.launch.start_command and self.launch.stop_command):
            raise Refusal("The manager `commands` needs bi100_service_start_command and bi100_service_stop_command.")

    def owns(self, server: procs.Process) -> bool:
        """Return whether the process has our marker, or is an engine without any, as the site's command may start."""
        return super().owns(server) or (MARKER not in server.environment() and is_engine(server))

    def start(self) -> None:
        self._starter = self._spawn(self.launch.start_command)

    def stop(self, timeout: float) -> None:
        # The exit status is ignored, since many stop scripts fail when nothing runs. `Service.stop` ends any process
        # that the script leaves.
        self.machine.run(self.launch.stop_command, self.launch.context(), timeout=timeout)

    def running(self) -> bool:
        """Return whether the server runs, or may yet appear. Raise if the start command has failed."""
        if not self._starter:
            return super().running()
        status = self._starter.poll()
        if status:
            raise Failure(f"bi100_service_start_command exited with status {status}.")
        marked = super().running()
        if marked and status == 0:
            self._left_a_server = True
        # If the command has another supervisor start the server, no process has our marker. Then we can't see that
        # server exit, so we assume that it is coming until the caller's deadline.
        return marked or not self._left_a_server
