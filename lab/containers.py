"""Private container engines that hold the lab's image, and a host with systemd as PID 1.

Neither engine has a bridge. A container has `--network=none`, or `--network=host` to be reached on loopback. To publish
ports, start the engine in a `private_network`, and make a bridge there.
"""

import ctypes
import json
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lab import engine_leftovers, image, processes, system
from lab.ssh import Access

_PODMAN_CONFIG = """\
[containers]
netns = "none"
log_driver = "k8s-file"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[network]
network_config_dir = "{folder}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
exit_command_delay = 1
lock_type = "file"
tmp_dir = "{folder}/tmp"
"""
_PODMAN_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/storage"\nrunroot = "{folder}/run"\n'


@dataclass
class Engine:
    """A private Docker or podman, as its client reaches it."""

    name: str  # the client's program: docker or podman
    environment: dict[str, str]  # points that client at this engine
    image_environment: dict[str, str] = field(default_factory=dict)

    def run(self, *arguments: object) -> str:
        """Run the client, as in `engine.run("ps", "-a")`, and return its output."""
        return system.run(self.name, *arguments, env=self.environment)

    def client(self, folder: Path) -> Path:
        """Write a script that runs the client with this engine's environment, and return its path.

        It can be given as `bi100_container_engine`.
        """
        path = folder / self.name
        settings = (f"{name}={value}" for name, value in {**self.environment, "PATH": system.PATH}.items())
        path.write_text(f'#!/bin/sh\nexec {shlex.join(["env", *settings, self.name])} "$@"\n')
        path.chmod(0o755)
        return path

    def start(self, name: str, command: Sequence[str], *options: str, tag: str = image.NAME) -> None:
        """Start a container that can run vLLM, on this machine's loopback."""
        self.run("run", "--detach", "--name", name, "--network=host", "--volume", image.VOLUME, *options, tag, *command)


@dataclass
class SystemdHost:
    """A container that stands in for a machine: it runs systemd, and is reached by SSH."""

    name: str
    vars: dict[str, Any]
    port: int  # of the server in `vars`, which isn't started
    engine: Engine
    access: Access

    def run(self, command: str) -> str:
        """Run a shell command over SSH as root, and return its output."""
        return self.access.run(self.vars["ansible_host"], "root", command)


def why_not_podman() -> str | None:
    """Return why this machine can't run a private podman, or None if it can."""
    return image.why_not() or system.lacking("podman", "runc")


def why_not_docker() -> str | None:
    """Return why this machine can't run a private Docker, or None if it can."""
    if Path("/sys/class/net/docker0").exists():
        return "needs a machine without Docker's bridge docker0, which a second dockerd would delete"
    return image.why_not() or system.lacking("dockerd", "docker", "unshare")


def why_not() -> str | None:
    """Return why this machine can't run both engines, or None if it can."""
    return why_not_podman() or why_not_docker()


def why_not_systemd() -> str | None:
    """Return why this machine can't run a `systemd_host`, or None if it can."""
    return why_not_podman() or system.lacking("ssh", "ssh-keygen")


@contextmanager
def in_network(namespace: str) -> Iterator[None]:
    """Move this thread into the network namespace of that file."""

    def join(descriptor: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), "setns failed")

    with open("/proc/thread-self/ns/net") as outside, open(namespace) as inside:
        join(inside.fileno())
        try:
            yield
        finally:
            join(outside.fileno())


@contextmanager
def private_network() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Make a network namespace with only loopback. Yield a function for `with` that moves this thread into it."""
    # `cat` keeps the namespace alive until its input is closed.
    keep = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec cat"]
    with subprocess.Popen(keep, env=system.environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not (keeper.stdout and keeper.stdout.readline()):
            raise RuntimeError("could not make a network namespace; see the standard error")
        yield partial(in_network, f"/proc/{keeper.pid}/ns/net")


@contextmanager
def podman() -> Iterator[Engine]:
    """Yield a private podman that has the lab's image. Afterwards, remove it with all its containers."""
    system.require(why_not_podman())
    with engine_leftovers.removed_afterwards(), system.scratch() as folder:
        config = folder / "containers.conf"
        storage = folder / "storage.conf"
        config.write_text(_PODMAN_CONFIG.format(folder=folder))
        storage.write_text(
            _PODMAN_STORAGE.format(folder=folder) + '[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        engine = Engine("podman", {"CONTAINERS_CONF": str(config), "CONTAINERS_STORAGE_CONF": str(storage)})
        try:
            with _with_image(engine, folder, remove=["rm", "--force", "--time=0"]):
                yield engine
        finally:
            # podman's helper conmon cleans up some time after a container has gone. Wait for it, or it would write into
            # the folder while that is being removed.
            processes.wait_until(lambda: not processes.with_argument(folder), "podman to finish cleaning up")


@contextmanager
def docker() -> Iterator[Engine]:
    """Start a private dockerd that has the lab's image, and yield it. Afterwards, remove it with all its containers."""
    system.require(why_not_docker())
    with engine_leftovers.removed_afterwards(), system.scratch() as folder:
        socket = folder / "docker.sock"
        config = folder / "daemon.json"
        log = folder / "dockerd.log"
        settings = {
            "hosts": [f"unix://{socket}"],
            "data-root": str(folder / "data"),
            "deprecated-key-path": str(folder / "key.json"),
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
        }
        config.write_text(json.dumps(settings))
        # With a /run of its own, it starts its own containerd, and shares no socket or pid file with another dockerd.
        script = 'mount -t tmpfs tmpfs /run && exec dockerd --config-file "$0"'
        client = {"DOCKER_HOST": f"unix://{socket}", "DOCKER_CONFIG": str(folder / "client"), "DOCKER_BUILDKIT": "0"}
        with system.spawn(log, "unshare", "--mount", "sh", "-c", script, config) as daemon:
            try:
                processes.wait_until(lambda: system.alive(daemon, log) and socket.exists(), "dockerd to listen")
                engine = Engine("docker", client)
                with _with_image(engine, folder, remove=["rm", "--force"]):
                    yield engine
            finally:
                daemon.terminate()


@contextmanager
def _with_image(engine: Engine, folder: Path, remove: list[str]) -> Iterator[None]:
    """Import the lab's image into the engine. On leaving, remove all its containers with the subcommand `remove`."""
    tar, engine.image_environment = image.write_tar(folder)
    changes = [f'--change=ENV {name}="{value}"' for name, value in engine.image_environment.items()]
    engine.run("import", *changes, f"--change=ENV PATH=/usr/local/bin:{system.PATH}", tar, image.NAME)
    tar.unlink()
    try:
        yield
    finally:
        if ids := engine.run("ps", "--all", "--quiet").split():
            engine.run(*remove, *ids)


@contextmanager
def systemd_host(name: str = "node1", volumes: Sequence[str] = ()) -> Iterator[SystemdHost]:
    """Start the image under podman with systemd as PID 1, and yield it once root can log in by SSH.

    `volumes` are as for `--volume`.
    """
    with system.scratch() as folder, podman() as engine:
        access = Access(folder)
        address = access.address(0)
        port = processes.free_port()
        (folder / "sshd_config").write_text(access.sshd_config(address))
        mounts = [f"{folder}:{folder}:ro", f"{folder}/sshd_config:/etc/ssh/sshd_config:ro", *volumes]
        like_a_host = ["--systemd=always", f"--hostname={name}", "--cap-add=SYS_PTRACE"]
        engine.start(name, ["/sbin/init"], *like_a_host, *(f"--volume={mount}" for mount in mounts))
        processes.wait_until(lambda: processes.accepts(access.port, address), f"sshd of {name}")
        variables = access.variables(address, "root") | image.variables(engine.image_environment, port)
        yield SystemdHost(name, variables, port, engine, access)
