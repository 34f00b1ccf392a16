"""One server in open-source nginx, which has no runtime interface: we mark it `down` in a file, and reload."""

from __future__ import annotations

import collections
import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ContextManager

from .._base import disk, tcp, waiting
from .._base.errors import Failure, Refusal
from .._base.settings import Call, Settings
from .._base.store import Store
from . import upstreams
from .base import MAINT, READY, Balancer, Serving, Standing, States, say_open, still_open
from .nginx_master import Master
from .upstreams import Server

MAX_BYTES = 4 << 20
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

    def __init__(self, settings: Settings) -> None:
        given = self.given = settings.read(NginxSettings)
        self.address, self.pool = given.nginx_upstream_file, given.nginx_upstream or ""
        self.server = (given.nginx_server or settings.read(Call).name).lower()
        self.master = Master(given.nginx_command, given.nginx_timeout)
        self._unloaded = False

    @property
    def _path(self) -> Path:
        return Path(self.address).expanduser().resolve()

    def _locked(self) -> ContextManager[None]:
        """The nodes of a wave edit one file at once. The lock is on its folder, since the file is replaced."""
        if not self._path.is_file():
            raise Refusal(f"There is no file {self.address} here. Check bi100_nginx_upstream_file and _host.")
        return Store(self._path.parent).locked()

    def _config(self) -> bytes:
        if self._path.stat().st_size > MAX_BYTES:
            raise Refusal(f"{self.address} is larger than {MAX_BYTES >> 20} MiB. Give the upstream a file of its own.")
        return self._path.read_bytes()

    def _servers(self, config: bytes) -> list[Server]:
        found = upstreams.servers(config, self.pool or self._path.name.replace(" ", "_"))
        return [each for each in found if not each.address.startswith("unix:")]

    def _own(self, config: bytes) -> list[Server]:
        pool = [each for each in self._servers(config) if self.pool in ("", each.upstream)]
        own = [each for each in pool if self.server in _names(each)]
        where = f"the upstream {self.pool} of {self.address}" if self.pool else self.address
        if not own:
            listed = ", ".join(each.address for each in pool[:10]) or "none"
            raise Refusal(
                f"nginx has no server `{self.server}` in {where}, which has {listed}. "
                "Check bi100_nginx_server and bi100_nginx_upstream."
            )
        if len({each.upstream for each in own}) < len(own) or len({each.endpoint for each in own}) > 1:
            raise Refusal(
                f"`{self.server}` fits more than one line in {where}: {', '.join(each.address for each in own[:10])}. "
                "Set bi100_nginx_server to an address that each upstream has once."
            )
        return own

    def _own_now(self) -> list[Server]:
        """Under the lock, since a file with several names is written in place."""
        with self._locked():
            return self._own(self._config())

    def read(self) -> Standing:
        with self._locked():
            config = self._config()
            if not self.master.loads(self._path):
                raise Refusal(
                    f"nginx doesn't load {self.address}, so a change there would drain nothing. "
                    "Check bi100_nginx_upstream_file and bi100_nginx_command."
                )
            own, self._unloaded = self._own(config), self.master.predates(self._path)
            disk.check_writable([str(self._path)])
        states = {each.upstream: MAINT if each.has("down") else READY for each in own}
        parked = not any(map(_takes_turns, own))
        return Standing(self.server, states, not parked and not _unreachable(own[0].endpoint), parked)

    def notes(self) -> list[str]:
        note = f"{self.address} has changed since nginx loaded it. A drain's reload brings those changes in too."
        return [note] if self._unloaded else []

    def wanted(self, drained: bool) -> States:
        return {each.upstream: MAINT if drained else READY for each in self._own_now()}

    def serving(self) -> Serving:
        """It checks no health, so we try each server's port. A server goes by each name that would find it."""
        with self._locked():
            servers = self._servers(self._config())
        endpoints = list({each.endpoint for each in servers if _takes_turns(each)})
        with ThreadPoolExecutor(64) as pool:
            errors = dict(zip(endpoints, pool.map(_unreachable, endpoints)))
        uses = collections.Counter((each.upstream, name) for each in servers for name in _names(each))
        found: dict[str, list[str]] = {}
        for each in (each for each in servers if _takes_turns(each) and not errors[each.endpoint]):
            found.setdefault(each.upstream, []).extend(name for name in _names(each) if uses[each.upstream, name] == 1)
        return found

    def _set(self, states: States) -> None:
        with self._locked():
            before = self._config()
            own = [each for each in self._own(before) if each.upstream in states]
            up = [each for each in own if states[each.upstream] == READY]
            after = upstreams.marked(before, [each for each in own if each not in up], up)
            if after != before:
                self._write(after)
            elif not self.master.predates(self._path):  # or a run was killed before its reload
                return
            try:
                self.master.reload()
            except Failure as failure:
                self._write(before)
                raise Failure(f"{failure} {self.address} is as it was.") from None

    def _write(self, config: bytes) -> None:
        name = str(self._path)
        file = disk.read([name])[name]
        if file and self._path.stat().st_nlink == 1:
            disk.write({name: replace(file, content=config)})
        else:  # a new file would part it from its other names
            self._path.write_bytes(config)

    def drain(self, timeout: float, cut: bool) -> None:
        """nginx can't end one server's requests, so with `cut` they last until the server stops."""
        self._set(self.wanted(drained=True))
        host, port = self._own_now()[0].endpoint
        addresses = {str(info[4][0]) for info in socket.getaddrinfo(host, port)}
        started = busy = time.monotonic()
        while (count := self._open(addresses, port)) is not None:
            now = time.monotonic()
            if count and now - started >= timeout:
                if cut:
                    return
                raise Failure(still_open(count, timeout))
            busy = now if count else busy
            if now - busy >= QUIET:
                return
            say_open(count)
            time.sleep(0.2)

    def _open(self, addresses: set[str], port: int) -> int | None:
        """The connections that old workers have to the server, or None once those workers have gone."""
        old = self.master.workers(retiring=True)
        if not old:
            return None
        found = tcp.sockets(port, f"/proc/{self.master.process.pid}/net", outgoing=True)
        inodes = {each.inode for each in found if each.peer[0] in addresses} - {"0"}
        with contextlib.suppress(PermissionError):  # then anyone's connections count
            inodes &= {inode for worker in old for inode in tcp.held_by(worker.pid)}
        return len(inodes)

    def sees_all(self) -> bool:
        return False

    def restore(self, states: States, should_be_up: bool) -> None:
        server, timeout = self._own_now()[0], self.given.nginx_timeout
        deadline = time.monotonic() + timeout
        while should_be_up and READY in states.values() and (error := _unreachable(server.endpoint)):
            if time.monotonic() > deadline:
                raise Failure(
                    f"nginx's host hasn't reached {server.address} within {timeout:g} s: {error}. "
                    "Does the server listen on that address?"
                )
            waiting.say(f"nginx's host can't reach {server.address}")
            time.sleep(0.2)
        self._set(states)


def _names(server: Server) -> set[str]:
    return {server.address.lower(), server.endpoint[0].lower()}


def _takes_turns(server: Server) -> bool:
    return not (server.has("down") or server.has("backup"))


def _unreachable(endpoint: tuple[str, int]) -> str:
    """Why, if so."""
    try:
        tcp.connect(*endpoint, timeout=3).close()
    except OSError as error:
        return str(error)
    return ""
