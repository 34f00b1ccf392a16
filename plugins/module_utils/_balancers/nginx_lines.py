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

    file: Path  # the upstream file that this `Nginx` is responsible for
    pool: str
    server: str
    name: str  # in the inventory
    files: Sequence[Path]  # all upstream files that the node's settings name on this host. Each gets its own `Nginx`


@dataclass(frozen=True)
class NodeLines:
    """The `server` lines and the routes that lead to one node."""

    named: Mapping[str, ServerLine]  # those that the settings name, by their upstream
    more: Mapping[str, ServerLine]  # the node's other lines, by upstream and address
    addresses: Addresses
    shared: Sequence[ServerLine]  # lines whose host name also resolves to other machines
    direct: Sequence[Route]  # routes that name the node's address itself, and so bypass every upstream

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
    """Return a (pool, line) pair for each `server` line in the node's upstream file.

    The file may hold only `server` lines, and be included by an `upstream` block elsewhere. The pool's name is then
    bi100_nginx_upstream, or else the file's name.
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
    named = _first_matching_lines(config, node)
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
    return NodeLines(named, _lines_by_key(more), addresses, shared, direct)


def _first_matching_lines(config: Configuration, node: NodeIdentity) -> dict[str, ServerLine]:
    """Return, by pool, the first line that matches the node's settings.

    Refuse if nginx doesn't load the file, if no line matches, or if the matching lines have different addresses.
    """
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
    """Return the node's IP addresses: those of `own_names`, and those that a dual-stack name in `hosts` links to them.

    A name with one IPv4 and one IPv6 address is taken for one machine. If either address is the node's, both are.
    """
    known = frozenset(address for name in own_names for address in resolved(name))
    own = known
    for addresses in map(resolved, hosts):
        is_one_machine = len({address.version for address in addresses}) == len(addresses)
        if is_one_machine and addresses & known:
            own |= addresses
    return own


def _driven_from(server: ServerLine, config: Configuration, node: NodeIdentity) -> Path:
    """Return the upstream file whose `Nginx` instance is responsible for a line, so that only one instance edits it.

    That is the line's own file if the node's settings name it, and else the first named file that nginx loads.
    """
    if server.line.path in node.files:
        return server.line.path
    return next((file for file in node.files if file in config.files), node.file)


def _lines_by_key(servers: Iterable[ServerLine]) -> dict[str, ServerLine]:
    """Return the lines by `upstream/address`, a key that survives edits of other lines.

    A duplicate gets a `+` added.
    """
    by_key: dict[str, ServerLine] = {}
    for server in servers:
        key = f"{server.upstream.value}/{server.address}"
        while key in by_key:
            key += "+"
        by_key[key] = server
    return by_key
