"""Wait until a drained server has no request open, and no connection that can bring one."""

from __future__ import annotations

import contextlib
import time

from .._balancers.base import DrainSettings, say_open, still_open
from .._base.errors import Failure
from .._base.procs import Process
from .._serving import command, connections
from .._serving.client import Client
from .._serving.service import own_network
from .._serving.stillness import Look, Stillness
from .node import Node

_SERVED = "(?:vllm|sglang):(?:time_to_first_token|e2e_request_latency)_seconds_count"
_KEEPS_CONNECTIONS = (
    "Clients that keep their connections may be the cause, since this server can't be asked to end them. One with the "
    "patch end_connections can, and so can one from a newly baked image."
)


def announce(node: Node) -> None:
    """Ask the server to close its keep-alive connections, since a TCP balancer's drain waits for them."""
    with contextlib.suppress(Failure):  # a node that can't be examined must still leave its balancer
        if server := node.present.listener():
            connections.ask_to_end(server)


def wait(node: Node, spent: float, by_connections: bool, drained: bool = True) -> int | None:
    """Wait until the server is idle, and return the number of requests that are still open.

    The result is None if no server runs, or if it is idle and has no request gauges. `spent` is the part of
    bi100_drain_timeout that is already used. With `by_connections`, open TCP connections count too. At the deadline,
    the drain policy `halt` raises `Failure`.
    """
    service = node.present
    settings = node.settings.read(DrainSettings)
    server = service.listener()
    deadline = time.monotonic() + settings.drain_timeout - spent
    if not server:
        return None
    ends_connections = connections.ask_to_end(server)
    stillness = Stillness(drained)
    client = service.last_client()
    ports = {service.last_launch().port}
    if server.network() not in ("", own_network()):  # in a container, the server's port may be published as another
        ports.add(command.port(server.command()) or command.default_port(server.command()))
    while True:
        look = _read_activity(client, server, ports, by_connections)
        count = stillness.open_after(look)
        if count is None:
            return look.gauged
        if not count:  # nothing is open, but `Stillness` needs another look to be sure
            continue
        if time.monotonic() >= deadline:
            if settings.drain_policy != "halt":
                return count
            message = still_open(count, settings.drain_timeout)
            raise Failure(f"{message} {_KEEPS_CONNECTIONS}" if look.connections and not ends_connections else message)
        say_open(count)
        time.sleep(0.25)


def _read_activity(client: Client, server: Process, ports: set[int], by_connections: bool) -> Look:
    """Read the server's gauges, and with `by_connections` its connections too."""
    gauged = client.open_requests()
    if gauged and connections.deserted(server, ports):
        gauged = 0  # a hung engine goes on counting requests whose clients have left
    if not by_connections:
        return Look(time.monotonic(), gauged, served=None, connections={})
    served = client.metric(_SERVED) if gauged == 0 else None
    return Look(time.monotonic(), gauged, served, connections.open_to(server, ports))
