"""Every place at which nginx's configuration leads to one node."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from .._base.errors import Refusal
from .addresses import Addresses, Endpoint, resolved
from .base import MAINT, READY, States
from .nginx_config import Configuration, Route
from .upstreams import Server


@dataclass(frozen=True)
class Wanted:
    """The node, as its settings describe it."""

    file: Path
    pool: str
    server: str
    name: str  # in the inventory
    files: Sequence[Path]  # all that the node's settings name on this host. Each is driven as an instance of its own


@dataclass(frozen=True)
class Lines:
    named: Mapping[str, Server]  # those that the settings name, by their upstream
    more: Mapping[str, Server]  # the node's other lines, by upstream and address
    addresses: Addresses
    shared: Sequence[Server]  # those whose host name stands for other machines too
    direct: Sequence[Route]  # those that go to the node past any upstream

    @property
    def all(self) -> Mapping[str, Server]:
        return {**self.named, **self.more}

    @property
    def first(self) -> Server:
        return next(iter(self.named.values()))

    @property
    def states(self) -> States:
        return {key: MAINT if each.has("down") else READY for key, each in self.all.items()}


def names(server: Server) -> set[str]:
    """Return the values of bi100_nginx_server that fit a line."""
    return {server.address.lower(), server.endpoint.host}


def listed(config: Configuration, wanted: Wanted) -> list[tuple[str, Server]]:
    """Return the lines of the named file, each after its pool. Bare lines take the name of the setting, or the file."""
    bare = wanted.pool or wanted.file.name.replace(" ", "_")
    lines = (each for each in config.servers if each.line.path == wanted.file)
    return [(each.upstream.value if each.upstream.path == wanted.file else bare, each) for each in lines]


def find(config: Configuration, wanted: Wanted) -> Lines:
    named = _named(config, wanted)
    endpoint = next(iter(named.values())).endpoint
    on_port = [each for each in config.servers if each.endpoint.port == endpoint.port]
    routes = [(each, each.endpoint) for each in config.routes if each.endpoint and each.endpoint.port == endpoint.port]
    hosts = {each.endpoint.host for each in on_port} | {target.host for _, target in routes}
    own_names = {endpoint.host, wanted.name.lower()} & hosts
    addresses = _addresses(own_names, hosts)

    def leads_here(target: Endpoint) -> bool:
        return target.host in own_names or bool(resolved(target.host) & addresses)

    others = [each for each in on_port if leads_here(each.endpoint) and each not in named.values()]
    shared = [each for each in others if not resolved(each.endpoint.host) <= addresses]
    more = [each for each in others if each not in shared and _driven_from(each, config, wanted) == wanted.file]
    direct = [route for route, target in routes if leads_here(target)]
    return Lines(named, _keyed(more), addresses, shared, direct)


def _named(config: Configuration, wanted: Wanted) -> dict[str, Server]:
    if wanted.file not in config.files:
        raise Refusal(
            f"nginx doesn't load {wanted.file}, so a change there would drain nothing. "
            "Check bi100_nginx_upstream_file and bi100_nginx_command."
        )
    lines = [(pool, each) for pool, each in listed(config, wanted) if wanted.pool in ("", pool)]
    own = [(pool, each) for pool, each in lines if wanted.server in names(each)]
    where = f"the upstream {wanted.pool} of {wanted.file}" if wanted.pool else wanted.file
    if not own:
        addresses = ", ".join(each.address for _, each in lines[:10]) or "none"
        raise Refusal(
            f"nginx has no server `{wanted.server}` in {where}, which has {addresses}. "
            "Check bi100_nginx_server and bi100_nginx_upstream."
        )
    if len({each.endpoint for _, each in own}) > 1:
        addresses = ", ".join(each.address for _, each in own[:10])
        raise Refusal(
            f"`{wanted.server}` fits more than one line in {where}: {addresses}. "
            "Set bi100_nginx_server to the node's address with its port."
        )
    first: dict[str, Server] = {}
    for pool, each in own:
        first.setdefault(pool, each)
    return first


def _addresses(own_names: Iterable[str], hosts: Iterable[str]) -> Addresses:
    """Return the node's addresses. A host name with one address of IPv4 and one of IPv6 tells the one by the other."""
    known = frozenset(address for name in own_names for address in resolved(name))
    found = known
    for addresses in map(resolved, hosts):
        is_one_machine = len({each.version for each in addresses}) == len(addresses)
        if is_one_machine and addresses & known:
            found |= addresses
    return found


def _driven_from(server: Server, config: Configuration, wanted: Wanted) -> Path:
    """Return the named file whose instance moves a line: its own file if that is named, and else the first."""
    if server.line.path in wanted.files:
        return server.line.path
    return next((file for file in wanted.files if file in config.files), wanted.file)


def _keyed(servers: Iterable[Server]) -> dict[str, Server]:
    """Give each line a key that outlasts edits of other lines."""
    found: dict[str, Server] = {}
    for each in servers:
        key = f"{each.upstream.value}/{each.address}"
        while key in found:
            key += "+"
        found[key] = each
    return found
