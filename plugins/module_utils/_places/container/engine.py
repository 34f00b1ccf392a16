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
from typing import Any, Dict, Mapping, Sequence

from ..._base.errors import Failure, Refusal
from ..._base.machine import last_words
from ..._base.names import checked_name

Inspection = Dict[str, Any]
_MISSING = re.compile(r"no such (container|image|object)|image not known", re.I)
_JUST_EXITED = re.compile(r"/proc/\d+/cgroup: no such process")


class Engine:
    """`command` is the client with any options of its own. Without it, the one that is installed."""

    def __init__(self, command: Sequence[str]) -> None:
        installed = [name for name in command[:1] or ("docker", "podman") if shutil.which(name)]
        if not installed:
            wanted = command[0] if command else "docker or podman"
            raise Refusal(f"This host has no {wanted} on its PATH. Install it, or check bi100_container_engine.")
        if len(installed) > 1:
            raise Refusal("This host has both docker and podman. Choose one with bi100_container_engine.")
        self.command = list(command or installed)
        self.name = os.path.basename(self.command[0])
        self._inspected: dict[tuple[str, str], Inspection] = {}

    @cached_property
    def _private(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="bi100-")

    @cached_property
    def is_podman(self) -> bool:
        """Also behind the name `docker`."""
        return "podman" in self.call("--version")

    def attempt(self, *words: str, env: Mapping[str, str] | None = None, **options: Any) -> subprocess.CompletedProcess:
        """`options` are those of `subprocess.run`."""
        options = {"input": b"", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 600, **options}
        try:
            return subprocess.run([*self.command, *words], env=env, **options)
        except subprocess.TimeoutExpired:
            raise Failure(f"`{self.name} {words[0]}` gave no answer within {options['timeout']:g} s.") from None

    def call(self, *words: str, **options: Any) -> str:
        """The output of a command that must succeed, and that may change what `inspect` has seen."""
        self.forget()
        done = self.attempt(*words, **options)
        if done.returncode:
            raise self.failure(words[0], done)
        return str(done.stdout.decode(errors="replace").strip())

    def failure(self, verb: str, done: subprocess.CompletedProcess) -> Failure:
        return Failure(f"`{self.name} {verb}` failed: {last_words(done)}")

    def forget(self) -> None:
        self._inspected.clear()

    def inspect(self, kind: str, name: str) -> Inspection:
        """Of a `container` or an `image`. Empty where there is none."""
        if (kind, name) not in self._inspected:
            for _ in range(3):  # podman fails if the container's process ends while it reads that one's cgroup
                done = self.attempt(kind, "inspect", checked_name(kind, name), timeout=60)
                cause = last_words(done)
                if not (done.returncode and _JUST_EXITED.search(cause)):
                    break
            if done.returncode and not _MISSING.search(cause):
                hint = "Set ansible_become." if "permission denied" in cause.lower() else "Check that it runs."
                raise Refusal(f"{self.name} can't be reached: {cause} {hint}")
            self._inspected[kind, name] = {} if done.returncode else json.loads(done.stdout)[0]
        return self._inspected[kind, name]

    def require(self, kind: str, name: str) -> Inspection:
        found = self.inspect(kind, name)
        if not found:
            remedy = "Bake or load it on this host: nothing is pulled." if kind == "image" else "Check bi100_container."
            whose = " If it is root's, set ansible_become." if os.getuid() else ""
            raise Refusal(f"{self.name} has no {kind} {name}. {remedy}{whose}")
        return found

    def passing(self, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The options that pass variables without showing them in `ps`, and the client's environment for those.

        A file keeps the engine's PATH and proxies from the client, but can't hold a line break.
        """
        by_name = {name: value for name, value in env.items() if re.search("[\r\n]", value)}
        descriptor, path = tempfile.mkstemp(dir=self._private.name)
        os.close(descriptor)
        Path(path).write_bytes(os.fsencode("".join(f"{k}={v}\n" for k, v in env.items() if k not in by_name)))
        return [f"--env-file={path}", *(f"--env={name}" for name in by_name)], {**os.environ, **by_name}


def is_running(container: Inspection) -> bool:
    """Whether `exec` can work."""
    state = container.get("State", {})
    return bool(state.get("Running")) and not state.get("Restarting") and not state.get("Paused")


def labels(found: Inspection) -> Mapping[str, str]:
    return found.get("Config", {}).get("Labels") or {}


def environment(found: Inspection) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in found.get("Config", {}).get("Env") or ())


def published(container: Inspection) -> dict[int, int]:
    """The container's TCP ports, by their fixed ports on the host."""
    bindings = container.get("HostConfig", {}).get("PortBindings") or {}
    return {
        int(binding["HostPort"]): int(port[:-4])
        for port, listed in bindings.items()
        for binding in listed or ()
        if port.endswith("/tcp") and binding["HostPort"].isdecimal()
    }


def gpus_option(request: Mapping[str, Any]) -> str:
    """Docker reads the value of --gpus as a line of CSV."""
    count = "all" if request["Count"] < 0 else request["Count"]
    fields = {
        "driver": request["Driver"],
        "device": ",".join(request["DeviceIDs"] or ()),
        "count": None if request["DeviceIDs"] else count,
        "capabilities": ",".join(each for each in request["Capabilities"][0] if each != "gpu"),
    }
    return ",".join(f'"{name}={value}"' for name, value in fields.items() if value)


def options_like(container: Inspection) -> list[str]:
    """What gives another container the same mounts, cards and privileges."""
    host = container["HostConfig"]
    runtime = container.get("OCIRuntime") or host.get("Runtime")  # podman's name for it, and Docker's
    # Docker lists CDI devices apart. podman resolves them, so only its command line still has their names.
    cdi = [name for each in host.get("DeviceRequests") or () if each["Driver"] == "cdi" for name in each["DeviceIDs"]]
    created = " ".join(container["Config"].get("CreateCommand") or ())
    cdi += re.findall(r"--device[= ]([\w.-]+/[\w.-]+=\S+)", created)
    gpus = [each for each in host.get("DeviceRequests") or () if each["Driver"] != "cdi"]
    nodes = [f"{each['PathOnHost']}:{each['PathInContainer']}" for each in host.get("Devices") or ()]
    values = {
        "volumes-from": [container["Id"]],
        "runtime": [runtime] if runtime else [],
        "device": [*cdi, *([] if host["Privileged"] else nodes)],
        "gpus": [*map(gpus_option, gpus), *re.findall(r"--gpus[= ](\S+)", created)],
        "group-add": host.get("GroupAdd"),
        "cap-add": host.get("CapAdd"),
        "ulimit": [
            f"{each['Name'].lower().replace('rlimit_', '')}={each['Soft']}:{each['Hard']}"
            for each in host.get("Ulimits") or ()
        ],
    }
    memory = "--ipc=host" if host.get("IpcMode") == "host" else f"--shm-size={host['ShmSize']}"
    listed = [f"--{name}={value}" for name, given in values.items() for value in given or ()]
    return [*listed, memory, *(["--privileged"] if host["Privileged"] else [])]
