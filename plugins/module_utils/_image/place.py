"""The container that this program runs in, as a `Place` and a `Node`.

Its platform, such as Kubernetes or Docker, starts and stops the server.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Mapping

from .._base import disk, procs
from .._base.errors import Refusal
from .._base.names import RUNTIME, STATE
from .._base.procs import Process
from .._base.settings import Settings
from .._base.store import Store
from .._places.host import Host
from .._places.place import Place
from .._probing.verdicts import Runtime
from .._serving import command
from .._serving.launch import KEY, Launch
from .._serving.managers.manager import Manager, as_started
from .._serving.releases import Release, Releases
from .._serving.service import Service
from .._steps.node import UNSETTLED, Node
from .._steps.smoke import Fleet
from . import configuration, instance


@dataclass(frozen=True)
class OwnServer:
    """The server's launch, and its process once there is one."""

    own_launch: Launch
    own_process: Process | None


class PlatformManager(Manager):
    """The manager of a server that Kubernetes or a container engine starts and stops."""

    def owns(self, server: Process) -> bool:
        return True

    def start(self) -> None:
        raise Refusal("Only the container's platform starts its server.")


class OwnService(Service):
    """The service of this container's own server.

    If the container uses the host's network, the process on the port may belong to another container. So only `process`
    and its descendants count as the port's owner.
    """

    process: Process | None = None

    def port_owner(self, port: int) -> Process | None:
        if not self.process:
            return None
        listener = super().port_owner(port)
        return listener if listener in procs.family([self.process]) else None

    def loader(self) -> Process | None:
        return self.process


class SharedRuntime(Runtime):
    """A runtime folder that other containers may mount too. Their processes can't be seen from here."""

    def prepare(self, user: str) -> None:
        for folder in (self.folder / "marks", self.folder / "evidence"):
            if not folder.is_dir():
                disk.make_folder(folder)
                folder.chmod(0o1777)  # an entrypoint may start the server as another user
        instance.prune()


class ThisContainer(Host):
    """The container that this program runs in. From the inside, it is handled like a host."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, Path(STATE))
        self.own = settings.read(OwnServer)
        self.server_store = instance.store()

    @property
    def probe_store(self) -> Store:
        return Store(Path(RUNTIME, "probing"))

    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        launch = self.own.own_launch
        key = {KEY: self.settings.api_key} if self.settings.api_key and self.own.own_process else {}
        port = binds or command.port(launch.command) or command.DEFAULT_PORT
        return replace(launch, env={**launch.env, **key}, port=port)

    def runtime(self) -> Runtime:
        return SharedRuntime(Path(RUNTIME))

    def service(self, launch: Launch) -> Service:
        """Return the service of this container's own server, which the platform starts and stops."""
        store = self.server_store

        def manager_of(launch: Launch) -> Manager:
            return PlatformManager(self.machine, launch, store.folder)

        service = OwnService(manager_of, store, launch, self.settings.service_address, self.trust)
        service.process = self.own.own_process
        return service


class OwnNode(Node):
    """This container and its server, as the node that the steps work on."""

    @cached_property
    def _named_place(self) -> Place:
        return ThisContainer(self.settings)

    @property
    def releases(self) -> Releases:
        """Another server's answers, presented as the old release so that the gate compares with them.

        They count as those of a server that we found running, so a check that it failed too doesn't block. Their
        timings are left out, since they were measured on another machine.
        """
        baselines = [baseline for baseline in self.settings.read(Fleet).peers.values() if baseline]
        if not baselines:
            return Releases()
        baseline = baselines[0]
        profile: dict[str, Any] = {**baseline.get("profile", {}), "cached_s": {}, "clients_s": None}
        untimed = {**baseline, "first_token_s": {}, "token_s": {}, "profile": profile}
        smoke = {"baseline": untimed, "as_found": True}
        return Releases(good=[Release(generation="", launch=None, smoke=smoke)])

    def check_as_baked(self) -> None:
        """Refuse a container whose patched files are no longer those of its image."""
        paths = self.plan.changed_paths()
        if paths or self.on_disk == UNSETTLED:
            raise Refusal(f"These files have changed since the image was baked: {', '.join(paths[:10])}. Bake again.")


def node_for(launch: Launch, process: Process | None = None, **more: Any) -> OwnNode:
    """Return this container as a node with that launch. `more` adds to its settings, or overrides them."""
    call = {"name": "container", "run": "", "locked": False, "own_launch": launch, "own_process": process}
    return OwnNode(Settings({**configuration.values(), **call, **more}))


def launch_of(process: Process) -> Launch:
    """Return the launch that a running server was started with."""
    return Launch(**as_started(process), dir=process.directory())


def node_of(process: Process, **more: Any) -> OwnNode:
    """Return this container as a node whose server is that process."""
    return node_for(launch_of(process), process, **more)
