"""One server in HAProxy, through the admin socket (management guide, section 9.3)."""

from __future__ import annotations

import contextlib
import csv
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, Sequence

from .._base import waiting
from .._base.errors import Failure, Refusal
from .._base.settings import RunContext, Settings
from .addresses import resolved
from .base import (
    DRAIN,
    MAINT,
    READY,
    Balancer,
    BalancerStatus,
    Companion,
    Neighbours,
    Serving,
    States,
    say_open,
    still_open,
)

Row = Dict[str, str]
_FORCED_MAINTENANCE = 0x01  # in srv_admin_state
_FORCED_DRAIN = 0x08
_SOCKET_SECONDS = 10
_RELOAD_SECONDS = 2  # how long the socket may fail to answer during a reload
_OLD_WORKER_SECONDS = 3600  # how long after a reload the old process may still have requests open
_ALWAYS_ANSWERED = ("show stat", "show servers", "show cli")  # other commands may have an empty answer


@dataclass(frozen=True)
class HAProxySettings:
    haproxy_socket: str
    haproxy_backend: str | None
    haproxy_server: str | None
    haproxy_check_timeout: float
    haproxy_sticky: str


@dataclass(frozen=True)
class _Entry:
    """A server in one backend."""

    backend: str
    server: str
    state: str
    host: str  # the name that HAProxy looked up, if any
    address: str
    port: str

    @classmethod
    def of(cls, row: Row) -> _Entry:
        """Return the entry in a row of `show servers state`."""
        bits = int(row["srv_admin_state"])
        if bits & _FORCED_MAINTENANCE:
            state = MAINT
        elif bits & _FORCED_DRAIN:
            state = DRAIN
        else:
            state = READY
        return cls(row["be_name"], row["srv_name"], state, row["srv_fqdn"], row["srv_addr"], row["srv_port"])

    def leads_to(self, other: _Entry, node: str) -> bool:
        """Return whether this entry points to the same server as `other`, an entry of the inventory's host `node`."""
        if self.port != other.port or self.port == "0":  # 0 means the port that the client connected to
            return False
        if self.host.lower() == node.lower():
            return True
        if {self.address, other.address} & {"-", "0.0.0.0", "::"}:  # an unused slot of a `server-template`
            return False
        return bool(resolved(self.address) & resolved(other.address))


class HAProxy(Balancer):
    """One node's entries in a running HAProxy."""

    name = "haproxy"
    switch = "haproxy_socket"
    title = "HAProxy"

    def __init__(self, settings: Settings) -> None:
        self.given = settings.read(HAProxySettings)
        self.address = self.given.haproxy_socket
        self.pool = self.given.haproxy_backend or ""
        self._node = settings.read(RunContext).name
        self._other_nodes = settings.read(Neighbours).nodes
        self.server = self.given.haproxy_server or self._node

    def _ask(self, command: str) -> str:
        """Return HAProxy's answer to a command, trying again for as long as a reload may take."""
        deadline = time.monotonic() + _RELOAD_SECONDS
        while True:
            try:
                answer = self._exchange(command)
                if not answer and command.startswith(_ALWAYS_ANSWERED):
                    raise ConnectionError("it gave no answer")
                return answer
            except OSError as error:
                if time.monotonic() > deadline:
                    raise Refusal(
                        f"HAProxy's socket {self.address}: {error}. Check bi100_haproxy_socket and _host."
                    ) from None
            time.sleep(0.1)

    def _exchange(self, command: str) -> str:
        """Send one command over a connection of its own, and return the answer."""
        host, _, port = self.address.rpartition(":")
        over_tcp = port.isdigit() and "/" not in host
        if over_tcp:
            connection = socket.create_connection((host.strip("[]"), int(port)), _SOCKET_SECONDS)
        else:
            connection = socket.socket(socket.AF_UNIX)
        with connection:
            connection.settimeout(_SOCKET_SECONDS)
            if not over_tcp:
                connection.connect(self.address)
            connection.sendall(command.encode() + b"\n")
            with connection.makefile(errors="replace") as answer:
                return answer.read().strip()

    def stats(self) -> list[Row]:
        """Return the statistics of the servers in the settings' backend, or in all if they name none."""
        return [row for row in self._all_stats() if self.pool in ("", row.get("pxname"))]

    def _all_stats(self) -> list[Row]:
        """Return the statistics of every server in every backend."""
        return list(csv.DictReader(self._ask("show stat -1 4 -1").lstrip("# ").splitlines()))

    def _node_stats(self) -> list[Row]:
        """Return the statistics of the entries that the settings name, one row for each backend."""
        return [row for row in self.stats() if row["svname"] == self.server]

    def _entries(self) -> dict[str, _Entry]:
        """Return all entries that lead to the node. Refuse if the socket isn't an admin one, or the server is unknown.

        An entry that the settings name is keyed by its backend. Any other entry with the same address and port is keyed
        by `backend/server`.
        """
        if self._ask("show cli level") != "admin":
            raise Refusal(f"HAProxy's socket {self.address} needs `level admin`.")
        table = self._ask("show servers state").partition("# ")[2].splitlines()
        all_entries = [_Entry.of(row) for row in csv.DictReader(table, delimiter=" ")]
        named = [entry for entry in all_entries if entry.server == self.server and self.pool in ("", entry.backend)]
        if not named or not re.fullmatch(r"[\w.:-]+", self.server):
            raise Refusal(
                f"HAProxy has no server `{self.server}` in {self.pool or 'any backend'}. "
                "Check bi100_haproxy_server and bi100_haproxy_backend."
            )
        entries = {entry.backend: entry for entry in named}
        for entry in all_entries:
            # Another node has the same address and port if both are behind one gateway.
            is_another_node = entry.server != self.server and entry.server in self._other_nodes
            if entry in named or is_another_node:
                continue
            if any(entry.leads_to(own, self._node) for own in named):
                entries[f"{entry.backend}/{entry.server}"] = entry
        return entries

    def admin_states(self) -> dict[str, str]:
        """Return `ready`, `drain` or `maint` for each of the node's entries."""
        return {key: entry.state for key, entry in self._entries().items()}

    def read(self) -> BalancerStatus:
        states = self.admin_states()
        rows = self._node_stats()
        in_rotation = any(states.get(row["pxname"]) == READY and _is_in_rotation(row) for row in rows)
        return BalancerStatus(self.server, states, up=any(map(_serves, rows)), parked=not in_rotation)

    def notes(self) -> list[str]:
        unchecked = sorted({row["pxname"] for row in self._node_stats() if row["status"] == "no check"})
        notes = [f"HAProxy has no `check` in {name}, so nothing shows that it reaches a server." for name in unchecked]
        if more := sorted({entry.backend for key, entry in self._entries().items() if key != entry.backend}):
            notes.append(f"HAProxy has more entries for a node in the backend {', '.join(more)}. They are drained too.")
        return notes

    def wanted(self, drained: bool) -> States:
        return dict.fromkeys(self.admin_states(), MAINT if drained else READY)

    def serving(self) -> Serving:
        serving: dict[str, list[str]] = {}
        for row in filter(_serves, self._all_stats()):
            serving.setdefault(row["pxname"], []).append(row["svname"])
        return serving

    def sees_all(self) -> bool:
        """Return whether the last reload was so long ago that the old process should have no requests left.

        After a reload, the old process finishes its sessions, but the socket shows only the new process's.
        """
        uptime = re.search(r"(?m)^Uptime_sec: (\d+)", self._ask("show info"))
        return bool(uptime and int(uptime[1]) > _OLD_WORKER_SECONDS)

    def requests(self) -> int:
        rows = self.stats()
        backends = {row["pxname"] for row in rows if row["svname"] == self.server}
        return sum(int(row["stot"]) for row in rows if row["pxname"] in backends)

    def _count(self, *fields: str) -> int:
        """Return the sum of these statistics over the node's entries."""
        own = {(entry.backend, entry.server) for entry in self._entries().values()}
        rows = (row for row in self._all_stats() if (row["pxname"], row["svname"]) in own)
        return sum(int(row[field]) for row in rows for field in fields)

    def _open_sessions(self) -> int:
        return self._count("scur", "qcur")

    def _sessions_so_far(self) -> int:
        return self._count("stot")

    def set(self, states: States) -> None:
        """Give the node's entries these states. Those that aren't mentioned keep theirs."""
        for key, entry in self._entries().items():
            if key in states and states[key] != entry.state:
                self._set_server(f"{entry.backend}/{entry.server}", f"state {states[key]}")

    def set_weight(self, backend: str, server: str, weight: int) -> None:
        self._set_server(f"{backend}/{server}", f"weight {weight}")

    def _set_server(self, server: str, setting: str) -> None:
        if complaint := self._ask(f"set server {server} {setting}"):
            raise Failure(f"HAProxy refused to set {server} to {setting}: {complaint}")

    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """Set the server to `drain`, wait for its sessions to end, and set it to `maint`.

        `maint` is needed because it stops the health checks, whose connections could keep a restarted server from
        binding its port. It comes last because, with `on-marked-down shutdown-sessions`, it cuts the open sessions.
        With `cut`, the sessions that are still open at the timeout are shut down.
        """
        deadline = time.monotonic() + timeout
        self._stop_admitting()
        open_sessions = self._wait_in_drain(deadline)
        if open_sessions and not cut:
            raise Failure(still_open(open_sessions, timeout))
        self.set(self.wanted(drained=True))
        open_sessions = self._wait_in_maint(deadline)  # a session may have begun just before the change
        if not open_sessions:
            return
        if not cut:
            raise Failure(still_open(open_sessions, timeout))
        for entry in self._entries().values():
            self._ask(f"shutdown sessions server {entry.backend}/{entry.server}")

    def _wait_in_drain(self, deadline: float) -> int:
        """Wait for the open sessions to end, and return how many are left at the deadline.

        If a reload puts the server back, drain it again and set `slipped`. `drain` still admits sticky clients, so the
        sessions may never run out. When such a client arrives, switch to `maint` early, unless the settings say to wait
        or `maint` would cut open sessions.
        """
        admitted = self._sessions_so_far()
        may_move_clients = self.given.haproxy_sticky == "move" and not self._maint_cuts()
        while (count := self._open_sessions()) and time.monotonic() < deadline:
            say_open(count)
            if self._stop_admitting():  # a reload has put it back
                self.slipped = True
                admitted = self._sessions_so_far()
            if may_move_clients and self._sessions_so_far() > admitted:
                self.set(self.wanted(drained=True))
            time.sleep(0.1)
        return count

    def _wait_in_maint(self, deadline: float) -> int:
        """Wait for the sessions, and return how many are open at the deadline."""
        while (count := self._open_sessions()) and time.monotonic() < deadline:
            say_open(count)
            time.sleep(0.1)
        return count

    def _stop_admitting(self) -> bool:
        """Set the entries that are `ready` to `drain`, and return whether there were any."""
        ready = [key for key, state in self.admin_states().items() if state == READY]
        if ready:
            self.set(dict.fromkeys(ready, DRAIN))
        return bool(ready)

    def _maint_cuts(self) -> bool:
        """Return whether the configuration has `on-marked-down shutdown-sessions`, with which `maint` cuts sessions.

        The socket doesn't report this option, so we read the files. If they are out of reach, as when HAProxy runs in a
        container or on another host, the answer is False.
        """
        paths = self._ask("show env HAPROXY_CFGFILES").partition("=")[2].split(";")
        for path in paths:
            with contextlib.suppress(OSError):
                if re.search(rb"(?m)^[^#\n]*\bon-marked-down\s+shutdown-sessions", Path(path).read_bytes()):
                    return True
        return False

    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        """Give the server these states. With `should_be_up`, first wait until HAProxy's health check passes it.

        HAProxy counts a server that leaves `maint` as up before any check has run. So the server waits in `drain`,
        where it is checked but gets no new clients.
        """
        now = self.admin_states()
        ready = [row["pxname"] for row in self._node_stats() if states.get(row["pxname"]) == READY]
        if should_be_up and ready:
            waking = [backend for backend in ready if now.get(backend) == MAINT]
            self.set(dict.fromkeys(waking, DRAIN))
            # With `fall 1`, a server has full health as soon as it leaves `maint`, so a passed check wouldn't show.
            # Force it down, so that only a check can bring it up.
            for row in self._node_stats():
                if row["pxname"] in waking and row["check_fall"] == "1":
                    self._set_server(f"{row['pxname']}/{self.server}", "health down")
            self._await_check(ready)
        self.set(states)

    def _await_check(self, backends: list[str]) -> None:
        """Wait until HAProxy's own check has passed the server in each of these backends."""
        timeout = self.given.haproxy_check_timeout
        deadline = time.monotonic() + timeout
        while failing := [row for row in self._node_stats() if row["pxname"] in backends and not _passed_check(row)]:
            row = failing[0]
            cause = row["check_desc"] or row["status"]
            if time.monotonic() > deadline:
                raise Failure(
                    f"HAProxy's own check hasn't passed {row['pxname']}/{self.server} at {row['addr']} within "
                    f"{timeout:g} s: {cause}. Does the server listen on that address?"
                )
            waiting.say(f"HAProxy's check: {cause}")
            time.sleep(0.1)


def _is_in_rotation(row: Row) -> bool:
    """Return whether a server gets traffic while it is healthy: its weight isn't 0, and it isn't a backup."""
    return row["weight"] != "0" and row["bck"] != "1"


def _serves(row: Row) -> bool:
    return row["status"].startswith(("UP", "no check")) and _is_in_rotation(row)


def _passed_check(row: Row) -> bool:
    """Return whether a server's last check has passed, which raises an up server's health counter to its maximum.

    A server that uses `track` has no counter, so we go by its status. One such as `UP 1/3` has not passed yet.
    """
    if row["check_health"]:
        top_health = int(row["check_rise"]) + int(row["check_fall"]) - 1
        return int(row["check_health"]) >= top_health
    return not re.match(r"DOWN|\w+ \d+/", row["status"])
