"""The ways of starting and stopping a server in a container."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence, cast

from ..._base import procs
from ..._base.errors import Failure, Refusal
from ..._base.machine import Context, Machine
from ..._base.names import RUNTIME, STATE
from ..._base.store import Store
from ..._serving.command import names_engine
from ..._serving.launch import IMAGE, WHOLE, Launch
from ..._serving.managers.commands import Commands
from ..._serving.managers.manager import LOG_BYTES, Manager, Unmanaged
from ..._serving.releases import Releases
from . import boot
from .engine import Engine, Inspection, environment, is_running, labels
from .launches import own_command
from .machines import Container, Image

LAUNCH_LABEL = "bi100.fleet.launch"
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
_FORGET = """
import os, pathlib, shutil, sys
state, runtime = sys.argv[1:]
if not os.path.exists(state + "/manifest.json"):
    shutil.rmtree(runtime, ignore_errors=True)
    pathlib.Path(state, ".keep").unlink(missing_ok=True)
    os.rmdir(state)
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


def creation(image: Image, launch: Launch) -> tuple[list[str], dict[str, str]]:
    """Return the words after `create` that a launch decides, and the client's environment for them."""
    where, command = launch.container, launch.program()
    options, env = image.as_options(launch.context())
    entrypoint = [f"--entrypoint={program}" for program in command[:1]]
    return [*entrypoint, *where["network"], *where["options"], *options, where["image"], *command[1:]], env


@dataclass(frozen=True)
class Slot:
    """A container's name on an engine. `machine` is what should run under that name, which may be missing."""

    engine: Engine
    name: str
    runtime: Path
    machine: Callable[[], Image]
    in_place: bool  # we patch the site's container, and don't only return to it from an image
    step_limits: Mapping[str, str]  # variables for a server whose container and inventory have none of that name

    def container(self) -> Inspection:
        """The one that has the name now, or nothing."""
        return self.engine.inspect("container", self.name)


class Contained(Manager):
    def __init__(self, slot: Slot, launch: Launch, folder: Path) -> None:
        self.slot, self.engine, self.name = slot, slot.engine, slot.name
        super().__init__(Machine(), launch, folder)  # the host: a missing image must not keep a server from stopping

    def found_launch(self, server: procs.Process) -> Launch:
        where = {**self.launch.container, "id": self.slot.container()["Id"]}
        return replace(super().found_launch(server), container=where, log=self.launch.log)

    def remove(self) -> None:
        """Our stopped containers, and the runtime folder in the site's own. A baked image needs its own folder."""
        ours = self.engine.call("ps", "--all", "--quiet", "--no-trunc", f"--filter=label={_SERVER_LABEL}={self.name}")
        for each in ours.split():
            if not is_running(self.engine.inspect("container", each)):
                self.engine.call("rm", each)
        container = self.slot.container()
        if LAUNCH_LABEL not in labels(container):
            boot.withdraw(self.name)
            if is_running(container) and isinstance(machine := self.slot.machine(), Container):
                machine.sweep()
                machine.run([machine.python, "-I", "-B", "-c", _FORGET, STATE, RUNTIME], Context(user="0"))

    def _environment(self, inherited: Inspection) -> dict[str, str]:
        """The limits are no part of the launch, so that no server restarts only for them."""
        own = environment(inherited)
        return {**{name: value for name, value in self.slot.step_limits.items() if name not in own}, **self.launch.env}

    def _inside(self, server: procs.Process) -> bool:
        return is_running(self.slot.container()) and holds(self.slot.container(), server)

    def _park(self) -> str:
        """Free the name, and keep the container that had it. Returns its id."""
        container = self.slot.container()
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
        machine = cast(Container, self.slot.machine())
        if self.slot.container().get("Id") != machine.id:
            self._park()
            self.engine.call("rename", machine.id, self.name)
            boot.withdraw(self.name)
            if self.launch.container.get("restart") == "always":
                self.engine.attempt("update", "--restart=always", machine.id)
        self.engine.call("start", machine.id)
        machine.refresh()
        with contextlib.suppress(Failure, OSError):  # it has exited already, which waiting for it will tell
            machine.sweep()
        return machine


class Whole(Contained):
    """The server is the container's own command."""

    def check(self) -> None:
        if self.slot.container().get("HostConfig", {}).get("AutoRemove"):
            raise Refusal(f"The container {self.name} was run with --rm, so stopping it would remove it. Recreate it.")
        if self.slot.in_place:
            self.slot.machine().check_writable([f"{RUNTIME}/verdicts"])

    def found_launch(self, server: procs.Process) -> Launch:
        return self.launch if runs_itself(self.slot.container(), server) else super().found_launch(server)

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
        while before := self.slot.container():
            done = self.engine.attempt("stop", "-t", str(int(timeout)), self.name, timeout=timeout + _STOP_GRACE)
            self.engine.forget()
            after = self.slot.container()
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
        return is_running(self.slot.container()) and not self.slot.container().get("RestartCount")

    def log_position(self) -> str:
        return f"{time.time():.6f}"

    def log(self, position: str = "") -> str:
        since = f"--since={position}" if position else f"--tail={self.log_lines}"
        return str(
            self.engine.attempt("logs", since, self.name, stderr=subprocess.STDOUT).stdout.decode(errors="replace")
        )


class Created(Whole):
    """A container of ours. The one before it is kept, stopped and renamed, so that a rollback only starts it again."""

    def owns(self, server: procs.Process) -> bool:
        return self._inside(server) and LAUNCH_LABEL in labels(self.slot.container())

    def start(self) -> None:
        identity = self.launch.identity()
        if labels(self.slot.container()).get(LAUNCH_LABEL) != identity:
            if not self.engine.inspect("container", self._parked(identity)):
                self._create(identity)
            previous = self._park()
            self.engine.call("rename", self._parked(identity), self.name)
            self._prune(previous, identity)
        boot.arrange(self.engine, self.name)
        self.engine.call("start", self.name)

    def _create(self, identity: str) -> None:
        machine = self.slot.machine()
        words, env = creation(machine, replace(self.launch, env=self._environment(machine.found)))
        ours = [
            *(f"--name={self._parked(identity)}", "--restart=unless-stopped"),
            *(f"--label={LAUNCH_LABEL}={identity}", f"--label={_SERVER_LABEL}={self.name}"),
            f"--volume={self.slot.runtime}:{RUNTIME}:z",
        ]
        self.engine.call("create", *ours, *words, env=env)

    def _prune(self, previous: str, identity: str) -> None:
        """Remove our older containers, but never the last that passed smoke. Their images stay."""
        good = Releases.read(Store(self.folder)).last_good
        kept = {identity, good and good.launch and good.launch.identity()}
        ours = self.engine.call("ps", "--all", "--quiet", "--no-trunc", f"--filter=label={_SERVER_LABEL}={self.name}")
        for each in ours.split():
            if each != previous and labels(self.engine.inspect("container", each)).get(LAUNCH_LABEL) not in kept:
                self.engine.attempt("rm", each)


class Exec(Contained):
    """The server's command, run by `exec` in a container that goes on without it."""

    def marked(self) -> Context:
        marked = super().marked()
        return replace(marked, env={**self._environment(self.slot.container()), **marked.env})

    def _log(self) -> str:
        return f"{RUNTIME}/logs/{self.folder.name}.log"

    def _logged(self, command: Sequence[str]) -> list[str]:
        return [self.slot.machine().python, "-I", "-c", _LOGGED, self._log(), *command]

    def start(self) -> None:
        machine = self._wake()
        options, env = machine.as_options(self.marked())
        self.engine.call("exec", "--detach", *options, machine.id, *self._logged(self.launch.program()), env=env)
        deadline = time.monotonic() + 5  # the client may return before the process exists
        while not self.running() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _read_log(self, position: int) -> Any:
        return self.slot.machine().ask(log=self.launch.log or self._log(), position=position)

    def log_position(self) -> str:
        return str(self._read_log(-1)["size"])

    def next_log_position(self) -> str:
        """Our own log is begun anew, and a stopped container can't be asked about the site's."""
        return "" if self.launch.log else "0"

    def log(self, position: str = "") -> str:
        return str(self._read_log(int(position or -LOG_BYTES))["text"])


class SiteCommands(Exec, Commands):
    """The site's own start and stop commands, run in the container."""

    def start(self) -> None:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        context = self.marked()
        self._starter = self._wake().spawn(self._logged(self.launch.start_command), context, **quiet)

    def stop(self, timeout: float) -> None:
        if is_running(self.slot.container()):
            self.slot.machine().run(self.launch.stop_command, self.launch.context(), timeout=timeout)


class LeftAlone(Unmanaged, Exec):
    """A server that the site runs, whose log is in the container."""


KINDS: Mapping[str, type[Contained]] = {
    WHOLE: Whole,
    IMAGE: Created,
    "process": Exec,
    "commands": SiteCommands,
    "none": LeftAlone,
}
