"""Docker's or podman's command-line client."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Dict, Mapping, Sequence

from ..._base import programs
from ..._base.errors import Failure, Refusal
from ..._base.machine import last_words
from ..._base.names import checked_name

Inspection = Dict[str, Any]  # what `inspect` prints for a container or an image
_MISSING = re.compile(r"no such (container|image|object)|image not known", re.I)
_JUST_EXITED = re.compile(r"/proc/\d+/cgroup: no such process")


class Engine:
    """Runs a container engine's client, and remembers what it has inspected.

    `command` is the client program, with any global options. If it is empty, whichever of docker and podman is
    installed is used.
    """

    def __init__(self, command: Sequence[str]) -> None:
        candidates = command[:1] or ("docker", "podman")
        installed = [name for name in candidates if shutil.which(name)]
        if not installed:
            wanted = command[0] if command else "docker or podman"
            raise Refusal(f"This host has no {wanted} on its PATH. Install it, or check bi100_container_engine.")
        if len(installed) > 1:
            raise Refusal("This host has both docker and podman. Choose one with bi100_container_engine.")
        self.command = list(command or installed)
        self.name = os.path.basename(self.command[0])
        self._inspected: dict[tuple[str, str], Inspection] = {}

    @cached_property
    def _private_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="bi100-")

    @cached_property
    def is_podman(self) -> bool:
        """Whether the client is podman, which may also go by the name `docker`."""
        return "podman" in self.call("--version")

    def attempt(
        self,
        *words: str,
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
        stdin: bytes | IO[bytes] = b"",
        stderr: int = subprocess.PIPE,
    ) -> subprocess.CompletedProcess:
        """Run the client with these words, and return the result whatever its exit status."""
        try:
            return programs.run([*self.command, *words], timeout=timeout, stdin=stdin, env=env, stderr=stderr)
        except subprocess.TimeoutExpired:
            raise Failure(f"`{self.name} {words[0]}` gave no answer within {timeout:g} s.") from None

    def call(self, *words: str, **options: Any) -> str:
        """Run a command and return its output, or raise if it fails. This also clears the cache of `inspect`."""
        self.forget()
        done = self.attempt(*words, **options)
        if done.returncode:
            raise self.failure(words[0], done)
        return str(done.stdout.decode(errors="replace").strip())

    def failure(self, verb: str, done: subprocess.CompletedProcess) -> Failure:
        return Failure(f"`{self.name} {verb}` failed: {last_words(done)}")

    def forget(self) -> None:
        """Clear the cache of `inspect`, so that the engine is asked again."""
        self._inspected.clear()

    def inspect(self, kind: str, name: str) -> Inspection:
        """Return the record of a `container` or an `image`, or an empty one if there is none. Records are cached."""
        if (kind, name) not in self._inspected:
            # Podman fails if the container's process ends while podman is reading its cgroup, so try again.
            for _ in range(3):
                done = self.attempt(kind, "inspect", checked_name(kind, name), timeout=60)
                cause = last_words(done)
                just_exited = done.returncode and _JUST_EXITED.search(cause)
                if not just_exited:
                    break
            if done.returncode and not _MISSING.search(cause):
                hint = "Set ansible_become." if "permission denied" in cause.lower() else "Check that it runs."
                raise Refusal(f"{self.name} can't be reached: {cause} {hint}")
            self._inspected[kind, name] = {} if done.returncode else json.loads(done.stdout)[0]
        return self._inspected[kind, name]

    def require(self, kind: str, name: str) -> Inspection:
        """Return the record of a `container` or an `image`, and refuse if there is none."""
        record = self.inspect(kind, name)
        if not record:
            remedy = "Bake or load it on this host: nothing is pulled." if kind == "image" else "Check bi100_container."
            hint = " If it is root's, set ansible_become." if os.getuid() else ""
            raise Refusal(f"{self.name} has no {kind} {name}. {remedy}{hint}")
        return record

    def env_options(self, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the options that give a container these variables, and the environment to run the client with.

        No value appears on the command line, where `ps` would show it. Most variables go into a private --env-file, so
        that the container's PATH or proxy settings don't affect the client itself. Such a file can't hold a line break.
        So a value with one goes into the client's environment, and `--env=NAME` passes it on.
        """
        by_name = {name: value for name, value in env.items() if re.search("[\r\n]", value)}
        lines = [f"{name}={value}\n" for name, value in env.items() if name not in by_name]
        descriptor, path = tempfile.mkstemp(dir=self._private_folder.name)
        os.close(descriptor)
        Path(path).write_bytes(os.fsencode("".join(lines)))
        options = [f"--env-file={path}", *(f"--env={name}" for name in by_name)]
        return options, {**os.environ, **by_name}


def is_running(container: Inspection) -> bool:
    """Return whether the container runs, so that `exec` can work."""
    state = container.get("State", {})
    return bool(state.get("Running")) and not state.get("Restarting") and not state.get("Paused")


def labels(record: Inspection) -> Mapping[str, str]:
    return record.get("Config", {}).get("Labels") or {}


def environment(record: Inspection) -> dict[str, str]:
    """Return the variables that a container or an image is configured with."""
    variables = {}
    for entry in record.get("Config", {}).get("Env") or ():
        name, _, value = entry.partition("=")
        variables[name] = value
    return variables


def published(container: Inspection) -> dict[int, int]:
    """Return the container's published TCP ports, as {port on the host: port inside}. Random ports are left out."""
    ports = {}
    for inner, bindings in (container.get("HostConfig", {}).get("PortBindings") or {}).items():
        number, _, protocol = inner.partition("/")
        for binding in bindings or ():
            if protocol == "tcp" and binding["HostPort"].isdecimal():
                ports[int(binding["HostPort"])] = int(number)
    return ports


def gpus_option(request: Mapping[str, Any]) -> str:
    """Return the value of --gpus that makes this device request. Docker reads it as a line of CSV."""
    count = "all" if request["Count"] < 0 else request["Count"]
    fields = {
        "driver": request["Driver"],
        "device": ",".join(request["DeviceIDs"] or ()),
        "count": None if request["DeviceIDs"] else count,
        "capabilities": ",".join(capability for capability in request["Capabilities"][0] if capability != "gpu"),
    }
    return ",".join(f'"{name}={value}"' for name, value in fields.items() if value)


def options_like(container: Inspection) -> list[str]:
    """Return the options that give another container the same mounts, cards and privileges."""
    host = container["HostConfig"]
    runtime = container.get("OCIRuntime") or host.get("Runtime")  # podman's name for it, and Docker's
    requests = host.get("DeviceRequests") or ()
    # Docker lists CDI devices among the device requests. podman resolves them to device nodes, so their names remain
    # only in the command line that created the container.
    command_line = " ".join(container["Config"].get("CreateCommand") or ())
    devices = [name for request in requests if request["Driver"] == "cdi" for name in request["DeviceIDs"]]
    devices += re.findall(r"--device[= ]([\w.-]+/[\w.-]+=\S+)", command_line)
    if not host["Privileged"]:
        devices += [f"{node['PathOnHost']}:{node['PathInContainer']}" for node in host.get("Devices") or ()]
    gpus = [gpus_option(request) for request in requests if request["Driver"] != "cdi"]
    gpus += re.findall(r"--gpus[= ](\S+)", command_line)
    values = {
        "volumes-from": [container["Id"]],
        "runtime": [runtime] if runtime else [],
        "device": devices,
        "gpus": gpus,
        "group-add": host.get("GroupAdd"),
        "cap-add": host.get("CapAdd"),
        "ulimit": [
            f"{limit['Name'].lower().replace('rlimit_', '')}={limit['Soft']}:{limit['Hard']}"
            for limit in host.get("Ulimits") or ()
        ],
    }
    options = [f"--{name}={value}" for name, given in values.items() for value in given or ()]
    options.append("--ipc=host" if host.get("IpcMode") == "host" else f"--shm-size={host['ShmSize']}")
    if host["Privileged"]:
        options.append("--privileged")
    return options
