"""One server in open-source nginx, which has no runtime interface: we mark its lines `down`, and reload."""

from __future__ import annotations

import collections
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .._base import disk, tcp, waiting
from .._base.errors import Failure, Refusal
from .._base.settings import RunContext, Settings
from .._base.store import Store
from . import nginx_lines, nginx_reloads, rewriting, upstreams
from .addresses import Endpoint, resolved
from .base import MAINT, READY, Balancer, BalancerStatus, Companion, Neighbours, Serving, States, say_open, still_open
from .nginx_config import Configuration
from .nginx_lines import NodeIdentity, NodeLines
from .nginx_master import Master
from .nginx_reloads import MIN_TIMEOUT
from .states import recalled_in
from .upstreams import ServerLine

# Seconds without a connection after which a drain is over. An old worker may still be reading a request, which it
# passes on later.
QUIET = 3


@dataclass(frozen=True)
class NginxSettings:
    nginx_upstream_file: str
    nginx_upstream: str | None
    nginx_server: str | None
    nginx_command: str
    nginx_timeout: float


class Nginx(Balancer):
    """One node's `server` lines in the configuration of a running nginx."""

    name = "nginx"
    switch = "nginx_upstream_file"
    title = "nginx"
    moves_waves = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.given = settings.read(NginxSettings)
        self.address = self.given.nginx_upstream_file
        self.pool = self.given.nginx_upstream or ""
        self.server = (self.given.nginx_server or settings.read(RunContext).name).lower()
        self.master = Master(self.given.nginx_command, self.given.nginx_timeout)
        self._last_read: tuple[Configuration, NodeLines] | None = None
        self._unloaded: list[Path] = []  # the files that had changed since nginx loaded them, at the last `read`

    @cached_property
    def _node(self) -> NodeIdentity:
        """Return what identifies this node's lines in nginx's configuration."""
        return NodeIdentity(
            file=Path(self.address).expanduser().resolve(),
            pool=self.pool,
            server=self.server,
            name=self.settings.read(RunContext).name,
            files=[Path(name).expanduser().resolve() for name in self.settings.read(Neighbours).addresses],
        )

    @contextlib.contextmanager
    def _locked_config(self) -> Iterator[Configuration]:
        """Yield the configuration, under locks that keep other nodes' tasks from editing it.

        We lock folders, because an edit replaces the file and a lock on the old file would protect nothing.
        """
        folder = self._node.file.parent
        if not self._node.file.is_file():
            raise Refusal(f"There is no file {self.address} here. Check bi100_nginx_upstream_file and _host.")
        with contextlib.ExitStack() as locks:
            locks.enter_context(Store(folder).locked())
            main = self.master.main_file
            if not main.parent.samefile(folder):  # nodes with files in different folders share only this lock
                locks.enter_context(Store(main.parent).locked())
            yield Configuration(main)

    def _config_and_lines(self) -> tuple[Configuration, NodeLines]:
        """Return the configuration and the node's lines, as they were at the last `read` or change."""
        if self._last_read is None:
            with self._locked_config() as config:
                self._last_read = config, nginx_lines.find(config, self._node)
        return self._last_read

    def read(self) -> BalancerStatus:
        """Return the node's state: whether its lines take traffic, and whether its server accepts connections.

        This reads the configuration afresh, and raises OSError if a drain couldn't write the node's lines.
        """
        self._last_read = None
        config, lines = self._config_and_lines()
        self._unloaded = self.master.unloaded(config.files)
        _check_writable(lines)
        in_rotation = any(map(_is_in_rotation, lines.named.values()))
        up = in_rotation and not _connection_error(lines.first.endpoint)
        return BalancerStatus(self.server, lines.states, up=up, parked=not in_rotation)

    def obstacles(self) -> list[str]:
        """Return each reason why this configuration doesn't let the node be drained safely."""
        config, lines = self._config_and_lines()
        obstacles = [
            f"nginx passes requests straight to {route.target} at {config.where(route.directive)}, and no drain can "
            "stop them. Give that address an `upstream` block, and pass to its name."
            for route in lines.direct
        ]
        obstacles += [
            f"`server {server.address}` at {config.where(server.line)} stands for this node and for other machines, so "
            "the node can't leave alone. Give each machine a `server` line of its own."
            for server in lines.shared
            if not server.has("down")
        ]
        unprotected = nginx_reloads.unprotected(config, lines)
        forgotten = [place for place in unprotected if not nginx_reloads.sets_min_timeout(config, place)]
        if forgotten and self.master.has_min_timeout:
            obstacles.append(
                f"nginx needs `{MIN_TIMEOUT} 75s;` in its `http` block, or each reload loses requests of keep-alive "
                f"clients to {config.where(forgotten[0])}. Add that line, and reload nginx."
            )
        return obstacles

    def notes(self) -> list[str]:
        """Return what the operator should know about nginx's reloads before a drain."""
        config, lines = self._config_and_lines()
        notes = [
            f"{path} has changed since nginx loaded it. A drain's reload brings those changes in too."
            for path in self._unloaded
        ]
        if pools := sorted({server.upstream.value for server in lines.more.values()}):
            notes.append(f"nginx has more lines for a node in the upstream {', '.join(pools)}. They are drained too.")
        if unprotected := nginx_reloads.unprotected(config, lines):
            loss = "closes idle keep-alive connections at each reload, twice in a wave, so a few requests may fail."
            if not self.master.has_min_timeout:
                notes.append(f"This nginx {loss} nginx 1.27.4 or later with {MIN_TIMEOUT} prevents that.")
            elif any(nginx_reloads.sets_min_timeout(config, place) for place in unprotected):
                notes.append(f"With {MIN_TIMEOUT} 0, nginx {loss}")
        if limit := nginx_reloads.longest(config, "worker_shutdown_timeout"):
            notes.append(f"nginx's worker_shutdown_timeout cuts all nodes' streams {limit:g} s after each reload.")
        return notes

    def wanted(self, drained: bool) -> States:
        _, lines = self._config_and_lines()
        return dict.fromkeys(lines.all, MAINT if drained else READY)

    def serving(self) -> Serving:
        """Return, by pool, the names of the servers that are in rotation and accept a connection.

        Open-source nginx has no active health checks, so we try each server's port. A server is listed under both names
        that bi100_nginx_server may give it, `host:port` and `host`. A name is left out if it also fits another server
        of the pool.
        """
        config, _ = self._config_and_lines()
        listed = nginx_lines.listed(config, self._node)
        endpoints = list({server.endpoint for _, server in listed if _is_in_rotation(server)})
        with ThreadPoolExecutor(64) as threads:
            errors = dict(zip(endpoints, threads.map(_connection_error, endpoints)))
        endpoints_by_name = collections.defaultdict(set)
        for pool, server in listed:
            for name in nginx_lines.names(server):
                endpoints_by_name[pool, name].add(server.endpoint)
        serving: dict[str, list[str]] = {}
        for pool, server in listed:
            if _is_in_rotation(server) and not errors[server.endpoint]:
                unique = [name for name in nginx_lines.names(server) if len(endpoints_by_name[pool, name]) == 1]
                serving.setdefault(pool, []).extend(unique)
        return serving

    def _set(self, states: States, companions: Sequence[Companion]) -> None:
        """Give the node's lines these states, and the companions' lines theirs, with one reload."""
        self._last_read = None
        with self._locked_config() as config:
            own = nginx_lines.find(config, self._node).all
            marks = {own[key]: state for key, state in states.items() if key in own}
            carried = {}
            for companion in companions:
                with contextlib.suppress(Failure, OSError):  # skip it: its own task will report the error
                    its_balancer = Nginx(self.settings.changed(companion.settings))
                    lines = nginx_lines.find(config, its_balancer._node)
                    marks.update(_companion_marks(companion, lines))
                    carried[companion.key] = lines.states
            edited = _edited_files(config, marks)
            if edited or self.master.unloaded(config.files):  # an earlier run may have been killed before its reload
                try:
                    with rewriting.rewritten(config.files, edited):
                        self.master.reload()
                except Failure as failure:
                    raise Failure(f"{failure} nginx's files are as they were.") from None
            self.carried = carried

    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """Mark the node's servers `down`, and wait for their requests to end.

        Workers from before the reload still use the node. So wait until they have exited, or have had no connection to
        it for `QUIET` seconds. With keepalive_min_timeout, an old worker keeps a client for that long after an answer
        from any server, and may pass the client's next request to this node. Then we watch the connections to the whole
        pool, and wait that much longer.

        At the timeout, raise `Failure`, or with `cut` just return: the requests then end when the server stops.
        """
        self._set(self.wanted(drained=True), companions)
        config, lines = self._config_and_lines()
        linger_seconds = nginx_reloads.longest(config, MIN_TIMEOUT)
        watched = list(lines.all.values())
        if linger_seconds:
            pools = {server.upstream for server in watched}
            watched = [server for server in config.servers if server.upstream in pools]
        peers = _peers(watched)

        started = time.monotonic()
        last_busy = started
        while (count := self._count_old_connections(peers)) is not None:
            now = time.monotonic()
            if count:
                last_busy = now
            if now - last_busy >= QUIET + linger_seconds:
                return
            if now - started >= timeout and (count or linger_seconds):
                if cut:  # nginx itself can't end one server's requests
                    return
                raise Failure(still_open(count, timeout) if count else _still_lingering(linger_seconds, timeout))
            if count:
                say_open(count)
            else:
                waiting.say("nginx's old workers still have clients")
            time.sleep(0.2)

    def _count_old_connections(self, peers: set[tuple[str, int]]) -> int | None:
        """Count the connections that old workers have to these servers, or return None once those workers have gone."""
        old_workers = self.master.workers(retiring=True)
        if not old_workers:
            return None
        net = f"/proc/{self.master.process.pid}/net"
        ports = {port for _, port in peers}
        outgoing = (socket for port in ports for socket in tcp.sockets(port, net, outgoing=True))
        inodes = {socket.inode for socket in outgoing if _normalized_peer(socket.peer) in peers}
        inodes.discard("0")  # a closed socket, which no process holds
        with contextlib.suppress(PermissionError):  # if we can't see the workers' sockets, count all connections
            inodes &= {inode for worker in old_workers for inode in tcp.socket_inodes(worker.pid)}
        return len(inodes)

    def sees_all(self) -> bool:
        return False

    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        _, lines = self._config_and_lines()
        if should_be_up and READY in states.values():
            self._await_port(lines.first)
        self._set(states, companions)

    def _await_port(self, server: ServerLine) -> None:
        """Wait until nginx's host can connect to the server."""
        timeout = self.given.nginx_timeout
        deadline = time.monotonic() + timeout
        while error := _connection_error(server.endpoint):
            if time.monotonic() > deadline:
                raise Failure(
                    f"nginx's host hasn't reached {server.address} within {timeout:g} s: {error}. "
                    "Does the server listen on that address?"
                )
            waiting.say(f"nginx's host can't reach {server.address}")
            time.sleep(0.2)


def _companion_marks(companion: Companion, lines: NodeLines) -> Mapping[ServerLine, str]:
    """Return the states for a companion's lines, or fail if it can't be moved yet."""
    _check_writable(lines)
    if companion.stored is None:
        return dict.fromkeys(lines.all.values(), MAINT)
    states = recalled_in(companion.prefix, companion.stored, lines.states)
    must_answer = companion.should_be_up and READY in states.values()
    if must_answer and (error := _connection_error(lines.first.endpoint)):
        raise Failure(error)
    return {lines.all[key]: state for key, state in states.items()}


def _edited_files(config: Configuration, marks: Mapping[ServerLine, str]) -> dict[Path, bytes]:
    """Return the new contents of the files that change."""
    edited = {}
    for path in sorted({server.line.path for server in marks}):
        in_file = [server for server in marks if server.line.path == path]
        down = [server for server in in_file if marks[server] != READY]
        up = [server for server in in_file if marks[server] == READY]
        content = upstreams.marked(config.files[path], down, up)
        if content != config.files[path]:
            edited[path] = content
    return edited


def _check_writable(lines: NodeLines) -> None:
    disk.check_writable({str(server.line.path) for server in lines.all.values()})


def _still_lingering(lingering: float, timeout: float) -> str:
    return (
        f"nginx's old workers may still pass on requests after {timeout:g} s, since its {MIN_TIMEOUT} is "
        f"{lingering:g} s. The server was not stopped. Raise bi100_drain_timeout, or set bi100_drain_policy=cut."
    )


def _peers(servers: Sequence[ServerLine]) -> set[tuple[str, int]]:
    """Return each IP address and port to which nginx may connect for these lines."""
    endpoints = (server.endpoint for server in servers)
    return {(str(address), port) for host, port in endpoints for address in resolved(host)}


def _normalized_peer(peer: tuple[str, int]) -> tuple[str, int]:
    """Return a socket's peer as `resolved` would spell it."""
    host, port = peer
    (address,) = resolved(host)
    return str(address), port


def _is_in_rotation(server: ServerLine) -> bool:
    """Return whether nginx sends traffic to a server line: it is marked neither `down` nor `backup`."""
    return not server.has("down") and not server.has("backup")


def _connection_error(endpoint: Endpoint) -> str:
    """Return why no connection to the endpoint can be made, or an empty text if one can."""
    try:
        tcp.connect(*endpoint, timeout=3).close()
    except OSError as error:
        return str(error)
    return ""
