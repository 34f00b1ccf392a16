"""Every place at which nginx's configuration leads to one node."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from .._base.errors import Refusal
from .addresses import Addresses, Endpoint, resolved
from .base import MAINT, READY, States
from .nginx_config import Configuration, Route
from .upstreams import ServerLine


@dataclass(frozen=True)
class NodeIdentity:
    """The node, as its settings describe it."""

    file: Path
    pool: str
    server: str
    name: str  # in the inventory
    files: Sequence[Path]  # all that the node's settings name on this host. Each is driven as an instance of its own


@dataclass(frozen=True)
class NodeLines:
    """The `server` lines and the routes that lead to one node."""

    named: Mapping[str, ServerLine]  # those that the settings name, by their upstream
    more: Mapping[str, ServerLine]  # the node's other lines, by upstream and address
    addresses: Addresses
    shared: Sequence[ServerLine]  # those whose host name stands for other machines too
    direct: Sequence[Route]  # those that go to the node past any upstream

    @property
    def all(self) -> Mapping[str, ServerLine]:
        """Return the lines that a drain marks."""
        return {**self.named, **self.more}

    @property
    def first(self) -> ServerLine:
        return next(iter(self.named.values()))

    @property
    def states(self) -> States:
        return {key: MAINT if server.has("down") else READY for key, server in self.all.items()}


def names(server: ServerLine) -> set[str]:
    """Return the values of bi100_nginx_server that fit a line."""
    return {server.address.lower(), server.endpoint.host}


def listed(config: Configuration, node: NodeIdentity) -> list[tuple[str, ServerLine]]:
    """Return the lines of the node's file, each after its pool.

    In a file of bare lines, which some `upstream` includes, the pool is named by the setting or else after the file.
    """
    pool_of_bare_lines = node.pool or node.file.name.replace(" ", "_")
    lines = []
    for server in config.servers:
        if server.line.path == node.file:
            is_bare = server.upstream.path != node.file
            lines.append((pool_of_bare_lines if is_bare else server.upstream.value, server))
    return lines


def find(config: Configuration, node: NodeIdentity) -> NodeLines:
    """Return the lines that the node's settings name, and all else that leads to the same address and port."""
    named = _named(config, node)
    endpoint = next(iter(named.values())).endpoint
    on_port = [server for server in config.servers if server.endpoint.port == endpoint.port]
    routes = [(route, route.endpoint) for route in config.routes if route.endpoint]
    routes_on_port = [(route, target) for route, target in routes if target.port == endpoint.port]
    hosts = {server.endpoint.host for server in on_port} | {target.host for _, target in routes_on_port}
    own_names = {endpoint.host, node.name.lower()} & hosts
    addresses = _own_addresses(own_names, hosts)

    def leads_here(target: Endpoint) -> bool:
        return target.host in own_names or bool(resolved(target.host) & addresses)

    more = []
    shared = []
    for server in on_port:
        if not leads_here(server.endpoint) or server in named.values():
            continue
        if resolved(server.endpoint.host) - addresses:
            shared.append(server)
        elif _driven_from(server, config, node) == node.file:
            more.append(server)
    direct = [route for route, target in routes_on_port if leads_here(target)]
    return NodeLines(named, _keyed(more), addresses, shared, direct)


def _named(config: Configuration, node: NodeIdentity) -> dict[str, ServerLine]:
    """Return the first line in each pool that the settings name. Refuses none, and lines of several addresses."""
    if node.file not in config.files:
        raise Refusal(
            f"nginx doesn't load {node.file}, so a change there would drain nothing. "
            "Check bi100_nginx_upstream_file and bi100_nginx_command."
        )
    lines = [(pool, server) for pool, server in listed(config, node) if node.pool in ("", pool)]
    own = [(pool, server) for pool, server in lines if node.server in names(server)]
    where = f"the upstream {node.pool} of {node.file}" if node.pool else node.file
    if not own:
        addresses = ", ".join(server.address for _, server in lines[:10]) or "none"
        raise Refusal(
            f"nginx has no server `{node.server}` in {where}, which has {addresses}. "
            "Check bi100_nginx_server and bi100_nginx_upstream."
        )
    if len({server.endpoint for _, server in own}) > 1:
        addresses = ", ".join(server.address for _, server in own[:10])
        raise Refusal(
            f"`{node.server}` fits more than one line in {where}: {addresses}. "
            "Set bi100_nginx_server to the node's address with its port."
        )
    first: dict[str, ServerLine] = {}
    for pool, server in own:
        first.setdefault(pool, server)
    return first


def _own_addresses(own_names: Iterable[str], hosts: Iterable[str]) -> Addresses:
    """Return the node's addresses. A host name with one address of IPv4 and one of IPv6 tells the one by the other."""
    known = frozenset(address for name in own_names for address in resolved(name))
    own = known
    for addresses in map(resolved, hosts):
        is_one_machine = len({address.version for address in addresses}) == len(addresses)
        if is_one_machine and addresses & known:
            own |= addresses
    return own


def _driven_from(server: ServerLine, config: Configuration, node: NodeIdentity) -> Path:
    """Return the named file whose instance moves a line: its own file if that is named, and else the first."""
    if server.line.path in node.files:
        return server.line.path
    return next((file for file in node.files if file in config.files), node.file)


def _keyed(servers: Iterable[ServerLine]) -> dict[str, ServerLine]:
    """Give each line a key that outlasts edits of other lines."""
    by_key: dict[str, ServerLine] = {}
    for server in servers:
        key = f"{server.upstream.value}/{server.address}"
        while key in by_key:
            key += "+"
        by_key[key] = server
    return by_key
