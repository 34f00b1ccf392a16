"""What starts and stops a server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base import logs, procs
from ..._base.errors import Refusal
from ..._base.machine import Context, Machine
from .. import sglang_key
from ..command import check_needs_no_shell
from ..launch import MARKER, Launch, without_key

LOG_BYTES = 4 << 20


class Manager(ABC):
    """Starts and stops the server of one launch. `folder` is the server's own, in the node's state."""

    passes_env = True  # the server gets the launch's variables, and so our API key
    log_lines = 200  # how many lines to read of a log that isn't a file, if no position is given
    the_sites_own = False  # it is the site's way of starting, so it can also restart a server that we found

    def __init__(self, machine: Machine, launch: Launch, folder: Path) -> None:
        self.machine = machine
        self.launch = launch
        self.folder = folder
        self.marker = (MARKER, str(folder))
        self.log_path = Path(launch.log or folder / "server.log")

    def check(self) -> None:
        """Refuse settings with which `start` could not work."""
        if not self.launch.command:
            raise Refusal("Set bi100_service_command, or bi100_service_manager=none on a node without a server.")
        check_needs_no_shell(self.launch.command)

    def owns(self, server: procs.Process) -> bool:
        """Return whether this manager started the process."""
        return server.environment().get(MARKER) == self.marker[1]

    def marked(self) -> Context:
        """Return the launch's context, with the variable by which we find its processes."""
        variable, value = self.marker
        return self.launch.context(**{variable: value})

    def found_launch(self, server: procs.Process) -> Launch:
        """Return the launch that would bring back a server which we didn't start."""
        if self.the_sites_own and self.owns(server):
            return replace(self.launch, **as_started(server), found=True)
        user = server.status("Uid")[0]
        output = Path(f"/proc/{server.pid}/fd/1").resolve()
        log = str(output) if output.is_file() and output.parent != self.folder else ""
        port = self.launch.port
        return Launch(**as_started(server), dir=server.directory(), user=user, port=port, log=log, found=True)

    @abstractmethod
    def start(self) -> None: ...

    def stop(self, timeout: float) -> None:  # noqa: B027
        """Ask the supervisor, if there is one, to stop the server. `Service.stop` then ends any remaining process."""

    def retire(self) -> None:  # noqa: B027
        """Keep this manager from starting the server again, as at boot, now that another manager takes over."""

    def remove(self) -> None:  # noqa: B027
        """Remove what we have installed outside the state folder, except what a running server still needs."""

    def running(self) -> bool:
        """Return whether a server that doesn't listen yet may still come up."""
        # Look twice. One look finds nothing if, after the processes were listed, a wrapper starts the server and then
        # exits.
        return any(procs.family(roots=(), marker=self.marker) for _ in range(2))

    def log_position(self) -> str:
        """Return where the log ends now, in the form that `log` takes."""
        return str(self.log_path.stat().st_size if self.log_path.exists() else 0)

    def next_log_position(self) -> str:
        """Return where the output of the next `start` will begin, or nothing if that can't be known."""
        return self.log_position()

    def log(self, position: str = "") -> str:
        """Return the log as it is, with clients' text. Only `shareable_log` and `has_logged` may call this."""
        if not self.log_path.exists():
            return ""
        start = int(position or 0)
        size = self.log_path.stat().st_size
        if start > size:  # the file was begun anew
            start = 0
        with self.log_path.open("rb") as stream:
            stream.seek(max(start, size - LOG_BYTES))
            return stream.read().decode(errors="replace")

    def shareable_log(self, position: str = "", from_start: bool = False) -> str:
        """Return the log without clients' text. `from_start` says that the server was started at `position`."""
        return logs.shareable(self.log(position), from_start and bool(position))

    def has_logged(self, text: str, position: str) -> bool:
        """Return whether the log holds this text after that position."""
        return text in self.log(position)


class Unmanaged(Manager):
    """The manager `none`, for a node on which we start no server."""

    the_sites_own = True

    def start(self) -> None:
        raise Refusal("bi100_service_manager is none, so nothing can start a server.")


def as_started(server: procs.Process) -> dict[str, Any]:
    """Return a live server's `command` and `env`, without what we added to start it."""
    env = {name: value for name, value in server.environment().items() if name != MARKER}
    command = sglang_key.as_given(server.command(), env.pop(sglang_key.OWN_CONFIG, ""))
    return without_key(command, env)
