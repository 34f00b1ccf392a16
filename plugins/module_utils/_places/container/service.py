"""The server on one port, where that server is in a container."""

from __future__ import annotations

import ipaddress
import os
import socket
import time

from ..._base import procs
from ..._base.errors import Refusal
from ..._base.machine import Machine
from ..._base.store import Store
from ..._serving import ports
from ..._serving.command import names_engine
from ..._serving.launch import IMAGE, WHOLE, Launch
from ..._serving.managers import kinds
from ..._serving.service import Running, Service, describe, own_network
from ..._serving.settings import Trust
from .engine import Inspection, is_running, labels, published
from .managers import KINDS, LAUNCH_LABEL, ContainerManager, ContainerRef, holds, runs_itself


class ContainerService(Service):
    """A service whose server is in a container.

    `guessed` is true if the inventory didn't choose the manager `container`. If the launch has that manager all the
    same, we only inferred that the container's own command starts the server.
    """

    def __init__(
        self, ref: ContainerRef, store: Store, launch: Launch, address: str, trust: Trust, guessed: bool
    ) -> None:
        self.ref = ref
        self.name = ref.name
        self.guessed = guessed

        def manager_of(launch: Launch) -> ContainerManager:
            kind = kinds.named(launch.manager, KINDS)
            return kind(ref, launch, store.folder)

        super().__init__(manager_of, store, launch, address, trust)

    def _own_network(self) -> str:
        """Return the container's /proc/PID/net, or "" unless it runs with a network of its own."""
        container = self.ref.container()
        if not is_running(container):
            return ""
        first = procs.find(container["State"]["Pid"])
        if not first:
            return ""
        network = first.network()
        if not network and os.geteuid() != 0 and first.alive():
            raise Refusal(f"Only root can see the processes of the container {self.name}. Set ansible_become.")
        if network in ("", own_network()):
            return ""
        return f"/proc/{first.pid}/net"

    def port_owner(self, port: int) -> procs.Process | None:
        """Return the process that listens on the port, looking into the container's network.

        Looking on the host wouldn't do: there a published port is held by the engine's proxy, or by no process at all.
        """
        network = self._own_network()
        inner_port = published(self.ref.container()).get(port)
        if network and (inner_port or not self._on_loopback()):
            return ports.listener(self.address, inner_port or port, network)
        return super().port_owner(port)

    def _may_be_our_server(self, process: procs.Process) -> bool:
        """Return whether a process that is still loading is in our container, and so may be our server.

        This is False if the server is the container's own command. Such a server needn't be found, since stopping the
        container ends it.
        """
        container = self.ref.container()
        return self.launch.manager not in (WHOLE, IMAGE) and is_running(container) and holds(container, process)

    def endpoint(self) -> str:
        return super().endpoint() + ("" if self._on_loopback() else f"/{self.address}")

    def check_program(self, machine: Machine, python: str) -> None:
        if self.launch.manager != WHOLE:
            super().check_program(machine, python)

    def _on_loopback(self) -> bool:
        return ipaddress.ip_address(socket.getaddrinfo(self.address, None)[0][4][0]).is_loopback

    def _wait_for_port(self) -> None:
        """Wait until the server's port is free, in the container's own network if it has one."""
        network = self._own_network()
        inner_port = published(self.ref.container()).get(self.launch.port)
        if not network and not inner_port:
            super()._wait_for_port()
        # In a container that kept running, closed connections may still occupy the port. We can't clear those from
        # outside, so we wait until they expire.
        deadline = time.monotonic() + ports.TIMEOUT
        while network and any(ports.sockets(inner_port or self.launch.port, network)) and time.monotonic() < deadline:
            time.sleep(0.25)

    def check_may_stop(self, running: Running, take_over: bool) -> None:
        """Refuse to stop a server or a container that isn't ours to stop, or that a restart wouldn't bring back."""
        container = self.ref.container()
        server = running.process
        manager = self.launch.manager
        if server and not (container and holds(container, server)):
            raise Refusal(
                f"Port {self.launch.port} is held by process {server.pid} ({describe(server)}), which is not in the "
                f"container {self.name}. Stop it, or choose another port."
            )
        if manager == IMAGE:
            if container and LAUNCH_LABEL not in labels(container) and not take_over:
                raise Refusal(
                    f"We didn't create the container {self.name}. Set bi100_service_take_over=true to stop it, and "
                    "keep it under another name."
                )
            return
        if self._own_network() and self.launch.port not in published(container) and self._on_loopback():
            raise Refusal(
                f"The container {self.name} has a network of its own, and publishes nothing on port "
                f"{self.launch.port} of the host. Check bi100_service_port and bi100_service_address."
            )
        if manager == WHOLE and self.guessed and _started_by_hand(container, server):
            raise Refusal(
                f"The server in the container {self.name} was started by hand, so restarting the container wouldn't "
                "bring it back. Set bi100_service_command."
            )
        if server and manager != WHOLE and server.pid == container["State"]["Pid"]:
            raise Refusal(f"The server is the first process of {self.name}. Set bi100_service_manager=container.")
        super().check_may_stop(running, take_over)

    def stop(self, timeout: float) -> bool:
        """Stop the server. If it is the container's own command, first store its launch for `launches.whole`."""
        if self.launch.manager == WHOLE:
            self.manager.check()
            self.store.save("stopped", self.launch.dump())
        return super().stop(timeout)


def _started_by_hand(container: Inspection, listener: procs.Process | None) -> bool:
    """Return whether servers run in the container, and the container's own command started none of them.

    The port of a server that was started by hand may be unknown to us. So if nothing listens on the expected port, this
    looks at every process in the container.
    """
    servers = [listener] if listener else []
    if not listener and is_running(container):
        servers = [
            process for process in procs.everyone() if names_engine(process.command()) and holds(container, process)
        ]
    return bool(servers) and not any(runs_itself(container, server) for server in servers)
