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
from .._base.settings import Call, Settings
from .._base.store import Store
from . import nginx_lines, nginx_reloads, rewriting, upstreams
from .addresses import Endpoint, resolved
from .base import MAINT, READY, Balancer, Companion, Neighbours, Serving, Standing, States, say_open, still_open
from .nginx_config import Configuration
from .nginx_lines import Lines, Wanted
from .nginx_master import Master
from .nginx_reloads import MIN_TIMEOUT
from .states import recalled_in
from .upstreams import Server

QUIET = 3  # seconds. An old worker may still pass on a request that it was reading


@dataclass(frozen=True)
class NginxSettings:
    nginx_upstream_file: str
    nginx_upstream: str | None
    nginx_server: str | None
    nginx_command: str
    nginx_timeout: float


class Nginx(Balancer):
    name, switch, title = "nginx", "nginx_upstream_file", "nginx"
    moves_waves = True

    def __init__(self, settings: Settings) -> None:
        given = self.given = settings.read(NginxSettings)
        self.settings = settings
        self.address, self.pool = given.nginx_upstream_file, given.nginx_upstream or ""
        self.server = (given.nginx_server or settings.read(Call).name).lower()
        self.master = Master(given.nginx_command, given.nginx_timeout)
        self._seen: tuple[Configuration, Lines] | None = None
        self._unloaded: list[Path] = []

    @cached_property
    def _wanted(self) -> Wanted:
        path, *named = (
            Path(name).expanduser().resolve() for name in (self.address, *self.settings.read(Neighbours).addresses)
        )
        return Wanted(path, self.pool, self.server, self.settings.read(Call).name, named)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Configuration]:
        """Give the configuration, which no other node edits meanwhile. Files are replaced, so folders are locked."""
        folder = self._wanted.file.parent
        if not self._wanted.file.is_file():
            raise Refusal(f"There is no file {self.address} here. Check bi100_nginx_upstream_file and _host.")
        with contextlib.ExitStack() as locks:
            locks.enter_context(Store(folder).locked())
            main = self.master.main_file
            if not main.parent.samefile(folder):  # another node may name a file elsewhere
                locks.enter_context(Store(main.parent).locked())
            yield Configuration(main)

    def _look(self) -> tuple[Configuration, Lines]:
        """Return the configuration and the node's lines, as they were at the last `read` or change."""
        if not self._seen:
            with self._locked() as config:
                self._seen = config, nginx_lines.find(config, self._wanted)
        return self._seen

    def read(self) -> Standing:
        self._seen = None
        config, lines = self._look()
        self._unloaded = self.master.unloaded(config.files)
        _check_writable(lines)
        parked = not any(map(_takes_turns, lines.named.values()))
        return Standing(self.server, lines.states, not parked and not _unreachable(lines.first.endpoint), parked)

    def obstacles(self) -> list[str]:
        config, lines = self._look()
        found = [
            f"nginx passes requests straight to {route.target} at {config.where(route.directive)}, and no drain can "
            "stop them. Give that address an `upstream` block, and pass to its name."
            for route in lines.direct
        ]
        found += [
            f"`server {each.address}` at {config.where(each.line)} stands for this node and for other machines, so "
            "the node can't leave alone. Give each machine a `server` line of its own."
            for each in lines.shared
            if not each.has("down")
        ]
        forgotten = [
            each for each in nginx_reloads.unprotected(config, lines) if not nginx_reloads.is_chosen(config, each)
        ]
        if forgotten and self.master.has_min_timeout:
            found.append(
                f"nginx needs `{MIN_TIMEOUT} 75s;` in its `http` block, or each reload loses requests of keep-alive "
                f"clients to {config.where(forgotten[0])}. Add that line, and reload nginx."
            )
        return found

    def notes(self) -> list[str]:
        config, lines = self._look()
        found = [
            f"{path} has changed since nginx loaded it. A drain's reload brings those changes in too."
            for path in self._unloaded
        ]
        if pools := sorted({each.upstream.value for each in lines.more.values()}):
            found.append(f"nginx has more lines for a node in the upstream {', '.join(pools)}. They are drained too.")
        if unprotected := nginx_reloads.unprotected(config, lines):
            loss = "closes idle keep-alive connections at each reload, twice in a wave, so a few requests may fail."
            if not self.master.has_min_timeout:
                found.append(f"This nginx {loss} nginx 1.27.4 or later with {MIN_TIMEOUT} prevents that.")
            elif any(nginx_reloads.is_chosen(config, each) for each in unprotected):
                found.append(f"With {MIN_TIMEOUT} 0, nginx {loss}")
        if limit := nginx_reloads.longest(config, "worker_shutdown_timeout"):
            found.append(f"nginx's worker_shutdown_timeout cuts all nodes' streams {limit:g} s after each reload.")
        return found

    def wanted(self, drained: bool) -> States:
        return dict.fromkeys(self._look()[1].all, MAINT if drained else READY)

    def serving(self) -> Serving:
        """It checks no health, so we try each server's port. A server goes by each name that would find it."""
        listed = nginx_lines.listed(self._look()[0], self._wanted)
        endpoints = list({each.endpoint for _, each in listed if _takes_turns(each)})
        with ThreadPoolExecutor(64) as threads:
            errors = dict(zip(endpoints, threads.map(_unreachable, endpoints)))
        meanings = collections.defaultdict(set)
        for pool, each in listed:
            for name in nginx_lines.names(each):
                meanings[pool, name].add(each.endpoint)
        found: dict[str, list[str]] = {}
        for pool, each in listed:
            if _takes_turns(each) and not errors[each.endpoint]:
                clear = (name for name in nginx_lines.names(each) if len(meanings[pool, name]) == 1)
                found.setdefault(pool, []).extend(clear)
        return found

    def _set(self, states: States, companions: Sequence[Companion]) -> None:
        """Give the node's lines these states, and the companions' lines theirs, with one reload."""
        self._seen = None
        with self._locked() as config:
            own = nginx_lines.find(config, self._wanted).all
            marks = {own[key]: state for key, state in states.items() if key in own}
            carried = {}
            for companion in companions:
                with contextlib.suppress(Failure, OSError):  # its own turn comes, and names the cause
                    lines = nginx_lines.find(config, Nginx(self.settings.changed(companion.settings))._wanted)
                    marks.update(_marks(companion, lines))
                    carried[companion.key] = lines.states
            edited = _edited(config, marks)
            if edited or self.master.unloaded(config.files):  # or a run was killed before its reload
                try:
                    with rewriting.rewritten(config.files, edited):
                        self.master.reload()
                except Failure as failure:
                    raise Failure(f"{failure} nginx's files are as they were.") from None
            self.carried = carried

    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """nginx can't end one server's requests, so with `cut` they last until the server stops.

        An old worker knows nothing of the mark. With keepalive_min_timeout it takes one more request from each client,
        for so long after that client's last answer, from whichever server. So then all the pool's answers count.
        """
        self._set(self.wanted(drained=True), companions)
        config, lines = self._look()
        lingering = nginx_reloads.longest(config, MIN_TIMEOUT)
        pools = {each.upstream for each in lines.all.values()}
        watched = [each for each in config.servers if each.upstream in pools] if lingering else lines.all.values()
        peers = {(str(address), each.endpoint.port) for each in watched for address in resolved(each.endpoint.host)}
        started = busy = time.monotonic()
        while (count := self._open(peers)) is not None:
            now = time.monotonic()
            busy = now if count else busy
            if now - busy >= QUIET + lingering:
                return
            if now - started >= timeout and (count or lingering):
                if cut:
                    return
                raise Failure(still_open(count, timeout) if count else _still_lingering(lingering, timeout))
            if count:
                say_open(count)
            else:
                waiting.say("nginx's old workers still have clients")
            time.sleep(0.2)

    def _open(self, peers: set[tuple[str, int]]) -> int | None:
        """Count the connections that old workers have to these servers, or return None once those workers have gone."""
        old = self.master.workers(retiring=True)
        if not old:
            return None
        net, ports = f"/proc/{self.master.process.pid}/net", {port for _, port in peers}
        found = (each for port in ports for each in tcp.sockets(port, net, outgoing=True))
        inodes = {each.inode for each in found if _plain(each.peer) in peers} - {"0"}
        with contextlib.suppress(PermissionError):  # then anyone's connections count
            inodes &= {inode for worker in old for inode in tcp.held_by(worker.pid)}
        return len(inodes)

    def sees_all(self) -> bool:
        return False

    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        server, timeout = self._look()[1].first, self.given.nginx_timeout
        deadline = time.monotonic() + timeout
        while should_be_up and READY in states.values() and (error := _unreachable(server.endpoint)):
            if time.monotonic() > deadline:
                raise Failure(
                    f"nginx's host hasn't reached {server.address} within {timeout:g} s: {error}. "
                    "Does the server listen on that address?"
                )
            waiting.say(f"nginx's host can't reach {server.address}")
            time.sleep(0.2)
        self._set(states, companions)


def _marks(companion: Companion, lines: Lines) -> Mapping[Server, str]:
    """Return the states for a companion's lines, or fail if it can't be moved yet."""
    _check_writable(lines)
    if companion.stored is None:
        return dict.fromkeys(lines.all.values(), MAINT)
    states = recalled_in(companion.prefix, companion.stored, lines.states)
    if companion.should_be_up and READY in states.values() and (error := _unreachable(lines.first.endpoint)):
        raise Failure(error)
    return {lines.all[key]: state for key, state in states.items()}


def _edited(config: Configuration, marks: Mapping[Server, str]) -> dict[Path, bytes]:
    """Return the new contents of the files that change."""
    found = {}
    for path in sorted({each.line.path for each in marks}):
        here = [each for each in marks if each.line.path == path]
        down = [each for each in here if marks[each] != READY]
        up = [each for each in here if marks[each] == READY]
        found[path] = upstreams.marked(config.files[path], down, up)
    return {path: content for path, content in found.items() if content != config.files[path]}


def _check_writable(lines: Lines) -> None:
    disk.check_writable({str(each.line.path) for each in lines.all.values()})


def _still_lingering(lingering: float, timeout: float) -> str:
    return (
        f"nginx's old workers may still pass on requests after {timeout:g} s, since its {MIN_TIMEOUT} is "
        f"{lingering:g} s. The server was not stopped. Raise bi100_drain_timeout, or set bi100_drain_policy=cut."
    )


def _plain(peer: tuple[str, int]) -> tuple[str, int]:
    """Return a socket's peer as `resolved` would spell it."""
    (address,) = resolved(peer[0])
    return str(address), peer[1]


def _takes_turns(server: Server) -> bool:
    return not (server.has("down") or server.has("backup"))


def _unreachable(endpoint: Endpoint) -> str:
    """Why, if so."""
    try:
        tcp.connect(*endpoint, timeout=3).close()
    except OSError as error:
        return str(error)
    return ""
