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
_STOP_GRACE = 120  # extra seconds for Docker or podman to finish a stop, after the server's own timeout
# A script that runs a command with its output in a log file. It is Python, since the container may have no shell.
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
# Removes the folders that we have made in the site's container, unless they came with a baked image.
_REMOVE_OUR_FOLDERS = """
import os, pathlib, shutil, sys
state, runtime = sys.argv[1:]
if not os.path.exists(state + "/manifest.json"):
    shutil.rmtree(runtime, ignore_errors=True)
    pathlib.Path(state, ".keep").unlink(missing_ok=True)
    os.rmdir(state)
"""


def holds(container: Inspection, process: procs.Process) -> bool:
    """Return whether the process is in the container, by comparing their mount namespaces."""
    with contextlib.suppress(OSError):
        process_mounts = os.readlink(f"/proc/{process.pid}/ns/mnt")
        container_mounts = os.readlink(f"/proc/{container['State']['Pid']}/ns/mnt")
        return process_mounts == container_mounts
    return False


def runs_itself(container: Inspection, server: procs.Process) -> bool:
    """Return whether the container's own command started the server, rather than a later `exec`.

    `exec` starts a new session, so a server in the session of the container's first process didn't come from it.
    """
    with contextlib.suppress(OSError):
        return names_engine(own_command(container)) or os.getsid(server.pid) == os.getsid(container["State"]["Pid"])
    return False


def creation(image: Image, launch: Launch) -> tuple[list[str], dict[str, str]]:
    """Return the arguments of `create` for a launch, and the environment to run the engine's client with."""
    where = launch.container
    command = launch.program()
    options, env = image.as_options(launch.context())
    entrypoint = [f"--entrypoint={command[0]}"] if command else []
    return [*entrypoint, *where["network"], *where["options"], *options, where["image"], *command[1:]], env


@dataclass(frozen=True)
class ContainerRef:
    """A container's name and engine, and what its manager needs to know of the place."""

    engine: Engine
    name: str
    runtime: Path  # the runtime folder on the host, which is mounted into the containers that we create
    # Returns the container or image that should serve. It is a function, because it fails if that is missing.
    machine: Callable[[], Image]
    in_place: bool  # we patch the site's container; False if the settings name an image
    step_limits: Mapping[str, str]  # vLLM's step timeouts, used unless the container or the launch sets them

    def container(self) -> Inspection:
        """Return the record of the container that has the name now, or an empty one."""
        return self.engine.inspect("container", self.name)


class ContainerManager(Manager):
    """What all managers of a server in a container share."""

    def __init__(self, ref: ContainerRef, launch: Launch, folder: Path) -> None:
        self.ref = ref
        self.engine = ref.engine
        self.name = ref.name
        # The manager's machine is the host, so that a server can be stopped even if its image is missing.
        super().__init__(Machine(), launch, folder)

    def found_launch(self, server: procs.Process) -> Launch:
        where = {**self.launch.container, "id": self.ref.container()["Id"]}
        return replace(super().found_launch(server), container=where, log=self.launch.log)

    def _our_containers(self) -> list[str]:
        """Return the id of every container that we have created for this server, running or not."""
        label = f"--filter=label={_SERVER_LABEL}={self.name}"
        return self.engine.call("ps", "--all", "--quiet", "--no-trunc", label).split()

    def remove(self) -> None:
        """Remove the stopped containers that we created, and also our additions unless one of ours has the name.

        The additions are the unit that starts podman's container at boot, and our folders in the site's container.
        Those folders are removed only while that container runs, and not if they came with a baked image.
        """
        for container_id in self._our_containers():
            if not is_running(self.engine.inspect("container", container_id)):
                self.engine.call("rm", container_id)
        container = self.ref.container()
        if LAUNCH_LABEL in labels(container):
            return
        boot.withdraw(self.name)
        if not is_running(container):
            return
        machine = self.ref.machine()
        if isinstance(machine, Container):
            machine.sweep()
            machine.run([machine.python, "-I", "-B", "-c", _REMOVE_OUR_FOLDERS, STATE, RUNTIME], Context(user="0"))

    def _environment(self, inherited: Inspection) -> dict[str, str]:
        """Return the launch's variables, and the step limits that the container or image doesn't set itself.

        The limits are added here and not stored in the launch, so that no server is restarted only to get them.
        """
        already_set = environment(inherited)
        limits = {name: value for name, value in self.ref.step_limits.items() if name not in already_set}
        return {**limits, **self.launch.env}

    def _is_inside(self, server: procs.Process) -> bool:
        return is_running(self.ref.container()) and holds(self.ref.container(), server)

    def _set_aside(self) -> str:
        """Free the name by renaming the container that has it. Return that container's id, or "" if there is none."""
        container = self.ref.container()
        if container:
            identity = labels(container).get(LAUNCH_LABEL) or container["Id"]
            self.engine.call("rename", container["Id"], self._aside_name(identity))
            # With the policy `always`, a restart of dockerd would start the old container again.
            if container["HostConfig"]["RestartPolicy"]["Name"] == "always":
                self.engine.attempt("update", "--restart=no", container["Id"])
        return str(container.get("Id", ""))

    def _aside_name(self, identity: str) -> str:
        return f"{self.name}-{identity[:12]}"

    def _start_site_container(self) -> Container:
        """Start the site's own container. If a container of ours has taken its name, first set ours aside."""
        machine = cast(Container, self.ref.machine())
        if self.ref.container().get("Id") != machine.id:
            self._set_aside()
            self.engine.call("rename", machine.id, self.name)
            boot.withdraw(self.name)
            if self.launch.container.get("restart") == "always":
                self.engine.attempt("update", "--restart=always", machine.id)
        self.engine.call("start", machine.id)
        machine.refresh()
        # This fails if the container has exited already. The wait for the server reports that.
        with contextlib.suppress(Failure, OSError):
            machine.sweep()
        return machine


class ContainerEntrypointManager(ContainerManager):
    """Manages a server that is the container's own command, by starting and stopping the container."""

    def check(self) -> None:
        if self.ref.container().get("HostConfig", {}).get("AutoRemove"):
            raise Refusal(f"The container {self.name} was run with --rm, so stopping it would remove it. Recreate it.")
        if self.ref.in_place:
            self.ref.machine().check_writable([f"{RUNTIME}/verdicts"])

    def found_launch(self, server: procs.Process) -> Launch:
        if runs_itself(self.ref.container(), server):
            return self.launch
        return super().found_launch(server)

    def owns(self, server: procs.Process) -> bool:
        return self._is_inside(server)

    def start(self) -> None:
        self._start_site_container()

    def stop(self, timeout: float) -> None:
        """Stop the container, and repeat that until it stays stopped.

        If a container is in a crash loop and between two runs, podman's `stop` starts the next run, and then may either
        succeed or fail. That run may have crashed too by the time we inspect the container. So a stop counts only if
        the container's restart count hasn't changed.
        """
        deadline = time.monotonic() + timeout + _STOP_GRACE
        self.engine.forget()
        while before := self.ref.container():
            done = self.engine.attempt("stop", "-t", str(int(timeout)), self.name, timeout=timeout + _STOP_GRACE)
            self.engine.forget()
            after = self.ref.container()
            if after and after["RestartCount"] == before["RestartCount"]:
                if done.returncode:
                    raise self.engine.failure("stop", done)
                if not after["State"]["Running"]:
                    return
            if time.monotonic() > deadline:
                raise Failure(f"The container {self.name} starts again after every stop. Check what restarts it.")
            # This is meant for podman only, whose `init` between two runs cancels the next run.
            self.engine.attempt("init", self.name)
            self.engine.forget()

    def running(self) -> bool:
        self.engine.forget()
        return is_running(self.ref.container()) and not self.ref.container().get("RestartCount")

    def log_position(self) -> str:
        return f"{time.time():.6f}"

    def log(self, position: str = "") -> str:
        since = f"--since={position}" if position else f"--tail={self.log_lines}"
        done = self.engine.attempt("logs", since, self.name, stderr=subprocess.STDOUT)
        return str(done.stdout.decode(errors="replace"))


class CreatedContainerManager(ContainerEntrypointManager):
    """Manages a container that we create from a baked image.

    The previous container is stopped and renamed but kept, so that a rollback only has to start it again.
    """

    def owns(self, server: procs.Process) -> bool:
        return self._is_inside(server) and LAUNCH_LABEL in labels(self.ref.container())

    def start(self) -> None:
        """Start the launch's container. If another has the name, set that aside, and reuse or create the right one."""
        identity = self.launch.identity()
        if labels(self.ref.container()).get(LAUNCH_LABEL) != identity:
            if not self.engine.inspect("container", self._aside_name(identity)):
                self._create(identity)
            previous = self._set_aside()
            self.engine.call("rename", self._aside_name(identity), self.name)
            self._prune(previous, identity)
        boot.arrange(self.engine, self.name)
        self.engine.call("start", self.name)

    def _create(self, identity: str) -> None:
        """Create the launch's container, under the name that it has while it is set aside."""
        machine = self.ref.machine()
        words, env = creation(machine, replace(self.launch, env=self._environment(machine.record)))
        our_options = [
            f"--name={self._aside_name(identity)}",
            "--restart=unless-stopped",
            f"--label={LAUNCH_LABEL}={identity}",
            f"--label={_SERVER_LABEL}={self.name}",
            f"--volume={self.ref.runtime}:{RUNTIME}:z",
        ]
        self.engine.call("create", *our_options, *words, env=env)

    def _prune(self, previous: str, identity: str) -> None:
        """Remove the containers that we created, except the present one, the previous one and the last good release's.

        `previous` is a container's id, and `identity` is that of the present launch. No image is removed.
        """
        last_good = Releases.read(Store(self.folder)).last_good
        good_identity = last_good.launch.identity() if last_good and last_good.launch else None
        for container_id in self._our_containers():
            if container_id == previous:
                continue
            its_identity = labels(self.engine.inspect("container", container_id)).get(LAUNCH_LABEL)
            if its_identity not in (identity, good_identity):
                self.engine.attempt("rm", container_id)


class ExecManager(ContainerManager):
    """Runs the server's command by `exec`, in a container that keeps running when the server stops."""

    def marked(self) -> Context:
        marked = super().marked()
        return replace(marked, env={**self._environment(self.ref.container()), **marked.env})

    def _log_path(self) -> str:
        return f"{RUNTIME}/logs/{self.folder.name}.log"

    def _command_with_log(self, command: Sequence[str]) -> list[str]:
        """Return a command that runs this one with its output in our log."""
        return [self.ref.machine().python, "-I", "-c", _LOGGED, self._log_path(), *command]

    def start(self) -> None:
        machine = self._start_site_container()
        options, env = machine.as_options(self.marked())
        self.engine.call(
            "exec", "--detach", *options, machine.id, *self._command_with_log(self.launch.program()), env=env
        )
        deadline = time.monotonic() + 5  # the client may return before the process exists
        while not self.running() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _read_log(self, position: int) -> Any:
        """Return the log's `size`, and its `text` from this position. A negative one counts from the end."""
        return self.ref.machine().ask(log=self.launch.log or self._log_path(), position=position)

    def log_position(self) -> str:
        return str(self._read_log(-1)["size"])

    def next_log_position(self) -> str:
        """Return where the next start's output will begin in the log, or "" if that is unknown.

        Our own log starts empty each time. The size of the site's log is unknown, since the container may be stopped.
        """
        return "" if self.launch.log else "0"

    def log(self, position: str = "") -> str:
        return str(self._read_log(int(position or -LOG_BYTES))["text"])


class SiteCommandsManager(ExecManager, Commands):
    """Runs the site's own start and stop commands in the container."""

    def start(self) -> None:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        context = self.marked()
        self._starter = self._start_site_container().spawn(
            self._command_with_log(self.launch.start_command), context, **quiet
        )

    def stop(self, timeout: float) -> None:
        if is_running(self.ref.container()):
            self.ref.machine().run(self.launch.stop_command, self.launch.context(), timeout=timeout)


class LeftAlone(Unmanaged, ExecManager):
    """The manager `none`: it starts no server, but reads the server's log in the container."""


KINDS: Mapping[str, type[ContainerManager]] = {
    WHOLE: ContainerEntrypointManager,
    IMAGE: CreatedContainerManager,
    "process": ExecManager,
    "commands": SiteCommandsManager,
    "none": LeftAlone,
}
