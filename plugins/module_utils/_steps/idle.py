"""Wait until a drained server has no request open."""

from __future__ import annotations

import time

from .._balancers.base import DrainSettings, say_open, still_open
from .._base.errors import Failure
from .._serving import command, connections
from .._serving.service import own_network
from .node import Node

_LONGEST_STEP = 300  # by then the gauges have caught up, and a connection that they don't explain is an idle one


def wait(node: Node, spent: float, by_connections: bool) -> int | None:
    """Returns how many requests were left, or None where nothing tells."""
    service, settings = node.present, node.settings.read(DrainSettings)
    server, port, started = service.listener(), service.last_launch().port, time.monotonic()
    if not server:
        return None
    client, own, net = service.last_client(), {port}, f"/proc/{server.pid}/net"
    if server.network() not in ("", own_network()):  # in a container, the server's port may be published as another
        own.add(command.port(server.command()) or command.DEFAULT_PORT)

    def exchanges() -> set[connections.Exchange]:
        return {each for port in own for each in connections.exchanges(port, net)} if by_connections else set()

    # Twice, for a request that was still arriving at the first look.
    for _ in range(2):
        waiting = exchanges()
        while True:
            gauged = client.open_requests()
            if gauged and connections.deserted(own, net):
                gauged = 0  # a hung engine goes on counting requests whose clients have left
            waiting &= exchanges() if gauged is None or time.monotonic() - started < _LONGEST_STEP else set()
            count = max(gauged or 0, len(waiting))
            if not count:
                break
            if time.monotonic() - started + spent >= settings.drain_timeout:
                if settings.drain_policy == "halt":
                    raise Failure(still_open(count, settings.drain_timeout))
                return count
            say_open(count)
            time.sleep(0.25)
    return gauged
