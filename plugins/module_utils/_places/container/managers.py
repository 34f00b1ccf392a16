"""The ways of starting and stopping a server in a container."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from pathlib import Path
from typing import Any, Sequence

from ..._base import procs
from ..._base.errors import Failure, Refusal
from ..._base.machine import Machine
from ..._base.names import RUNTIME
from ..._serving.launch import Launch
from ..._serving.managers.process import LOG_BYTES, Commands, Manager
from .engine import Inspection, is_running, labels
from .launches import names_engine, own_command
from .machines import Container
from .place import LAUNCH_LABEL, Contained

_SERVER_LABEL = "bi100.fleet.server"
_STOP_GRACE = 120  # seconds for the engine, beyond those that the server gets
# Sends a command's output to a file in the container, where there may be no shell.
_LOGGED = """
import os, sys
log, *command = sys.argv[1:]
if os.path.exists(log):
    os.replace(log, log + ".1")
output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), output, output]):
    os.dup2(descriptor, number)
os.execvp(command[0], command)
"""


def holds(container: Inspection, process: procs.Process) -> bool:
    with contextlib.suppress(OSError):
        mine, first = (os.readlink(f"/proc/{pid}/ns/mnt") for pid in (process.pid, container["State"]["Pid"]))
        return mine == first
    return False


def runs_itself(container: Inspection, server: procs.Process) -> bool:
    """Whether the container's own command started the server. `exec` starts a session of its own."""
    with contextlib.suppress(OSError):
        return names_engine(own_command(container)) or os.getsid(server.pid) == os.getsid(container["State"]["Pid"])
    return False


class InContainer(Manager):
    def __init__(self, contained: Contained, launch: Launch, folder: Path) -> None:
        self.contained, self.engine, self.name = contained, contained.engine, contained.name
        super().__init__(Machine(), launch, folder)  # the host: a missing image must not keep a server from stopping

    def _inside(self, server: procs.Process) -> bool:
        return is_running(self.contained.container()) and holds(self.contained.container(), server)

    def _park(self) -> str:
        """Free the name, and keep the container that had it. Returns its id."""
        container = self.contained.container()
        if container:
            self.engine.call(
                "rename", container["Id"], self._parked(labels(container).get(LAUNCH_LABEL) or container["Id"])
            )
            if container["HostConfig"]["RestartPolicy"]["Name"] == "always":  # else a restart of dockerd revives it
                self.engine.attempt("update", "--restart=no", container["Id"])
        return str(container.get("Id", ""))

    def _parked(self, identity: str) -> str:
        return f"{self.name}-{identity[:12]}"

    def _wake(self) -> Container:
        """Start the site's own container, first giving it back its name if one of ours has taken that."""
        machine = self.contained.machine
        assert isinstance(machine, Container)
        if self.contained.container().get("Id") != machine.id:
            self._park()
            self.engine.call("rename", machine.id, self.name)
            if self.launch.container.get("restart") == "always":
                self.engine.attempt("update", "--restart=always", machine.id)
        self.engine.call("start", machine.id)
        machine.refresh()
        with contextlib.suppress(Failure, OSError):  # it has exited already, which waiting for it will tell
            machine.sweep()
        return machine


class Whole(InContainer):
    """The server is the container's own command."""

    def check(self) -> None:
        if self.contained.container().get("HostConfig", {}).get("AutoRemove"):
            raise Refusal(f"The container {self.name} was run with --rm, so stopping it would remove it. Recreate it.")
        if isinstance(self.contained.machine, Container):
            self.contained.machine.check_writable([f"{RUNTIME}/verdicts"])

    def owns(self, server: procs.Process) -> bool:
        return self._inside(server)

    def start(self) -> None:
        self._wake()

    def stop(self, timeout: float) -> None:
        """Between two runs of a crash loop podman's `stop` starts the next run, and then succeeds or fails.

        That run may be over by the time we look, so only an unchanged count of restarts shows that a stop has held.
        """
        deadline = time.monotonic() + timeout + _STOP_GRACE
        self.engine.forget()
        while before := self.contained.container():
            done = self.engine.attempt("stop", "-t", str(int(timeout)), self.name, timeout=timeout + _STOP_GRACE)
            self.engine.forget()
            after = self.contained.container()
            if after and after["RestartCount"] == before["RestartCount"]:
                if done.returncode:
                    raise self.engine.failure("stop", done)
                if not after["State"]["Running"]:
                    return
            if time.monotonic() > deadline:
                raise Failure(f"The container {self.name} starts again after every stop. Check what restarts it.")
            self.engine.attempt("init", self.name)  # podman's alone: between two runs, it calls off the next
            self.engine.forget()

    def running(self) -> bool:
        self.engine.forget()
        return is_running(self.contained.container()) and not self.contained.container().get("RestartCount")

    def log_position(self) -> str:
        return f"{time.time():.6f}"

    def log(self, position: str = "") -> str:
        since = f"--since={position}" if position else "--tail=200"
        return str(
            self.engine.attempt("logs", since, self.name, stderr=subprocess.STDOUT).stdout.decode(errors="replace")
        )


class FromImage(Whole):
    """A container of ours. The one before it is kept, stopped and renamed, so that a rollback only starts it again."""

    def owns(self, server: procs.Process) -> bool:
        return self._inside(server) and LAUNCH_LABEL in labels(self.contained.container())

    def start(self) -> None:
        identity = self.launch.identity()
        if labels(self.contained.container()).get(LAUNCH_LABEL) != identity:
            if not self.engine.inspect("container", self._parked(identity)):
                self._create(identity)
            previous = self._park()
            self.engine.call("rename", self._parked(identity), self.name)
            self._prune(previous, identity)
        self.engine.call("start", self.name)

    def _create(self, identity: str) -> None:
        where, command = self.launch.container, self.launch.command
        options, env = self.contained.machine.as_options(self.launch.context())
        ours = [
            *(f"--name={self._parked(identity)}", "--restart=unless-stopped"),
            *(f"--label={LAUNCH_LABEL}={identity}", f"--label={_SERVER_LABEL}={self.name}"),
            f"--volume={self.contained.node.store.folder / 'runtime'}:{RUNTIME}:z",
            *(f"--entrypoint={program}" for program in command[:1]),
        ]
        self.engine.call(
            "create", *ours, *where["network"], *where["options"], *options, where["image"], *command[1:], env=env
        )

    def _prune(self, previous: str, identity: str) -> None:
        """Remove our older containers, but never the last that passed smoke. Their images stay."""
        good = self.contained.node.releases.last_good().get("launch")
        kept = {identity, good and Launch(**good).identity()}
        ours = self.engine.call("ps", "--all", "--quiet", "--no-trunc", f"--filter=label={_SERVER_LABEL}={self.name}")
        for each in ours.split():
            if each != previous and labels(self.engine.inspect("container", each)).get(LAUNCH_LABEL) not in kept:
                self.engine.attempt("rm", each)


class Exec(InContainer):
    """The server's command, run by `exec` in a container that goes on without it."""

    def _log(self) -> str:
        return f"{RUNTIME}/logs/{self.folder.name}.log"

    def _logged(self, command: Sequence[str]) -> list[str]:
        return [self.contained.machine.python, "-I", "-c", _LOGGED, self._log(), *command]

    def start(self) -> None:
        machine = self._wake()
        options, env = machine.as_options(self.launch.context(**dict([self.marker])))
        self.engine.call("exec", "--detach", *options, machine.id, *self._logged(self.launch.command), env=env)
        deadline = time.monotonic() + 5  # the client may return before the process exists
        while not self.running() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _read_log(self, position: int) -> Any:
        return self.contained.machine.ask(log=self.launch.log or self._log(), position=position)

    def log_position(self) -> str:
        return str(self._read_log(-1)["size"])

    def log(self, position: str = "") -> str:
        return str(self._read_log(int(position or -LOG_BYTES))["text"])


class SiteCommands(Exec, Commands):
    """The site's own start and stop commands, run in the container."""

    def start(self) -> None:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        context = self.launch.context(**dict([self.marker]))
        self._starter = self._wake().spawn(self._logged(self.launch.start_command), context, **quiet)

    def stop(self, timeout: float) -> None:
        if is_running(self.contained.container()):
            self.contained.machine.run(self.launch.stop_command, self.launch.context(), timeout=timeout)
