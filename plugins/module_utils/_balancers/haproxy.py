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
from .._base.settings import Call, Settings
from .addresses import resolved
from .base import Balancer, Companion, Neighbours, Serving, Standing, States, say_open, still_open

Row = Dict[str, str]
_FORCED_MAINTENANCE, _FORCED_DRAIN = 0x01, 0x08
_RELOADING = 2  # seconds for which a reload may leave the socket without an answer
_OLD_WORKERS = 3600  # and for which we expect the process before it to have requests open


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
        bits = int(row["srv_admin_state"])
        state = "maint" if bits & _FORCED_MAINTENANCE else "drain" if bits & _FORCED_DRAIN else "ready"
        return cls(row["be_name"], row["srv_name"], state, row["srv_fqdn"], row["srv_addr"], row["srv_port"])

    def leads_to(self, other: _Entry, node: str) -> bool:
        """Return whether it is the same server as `other`, which is that of the inventory's host `node`."""
        if self.port != other.port or self.port == "0":  # without a port, it takes that of the client's connection
            return False
        if self.host.lower() == node.lower():
            return True
        if {self.address, other.address} & {"-", "0.0.0.0", "::"}:  # a slot of a template that is not in use
            return False
        return bool(resolved(self.address) & resolved(other.address))


class HAProxy(Balancer):
    name, switch, title = "haproxy", "haproxy_socket", "HAProxy"

    def __init__(self, settings: Settings) -> None:
        given = self.given = settings.read(HAProxySettings)
        self.address, self.pool = given.haproxy_socket, given.haproxy_backend or ""
        self._node, self._other_nodes = settings.read(Call).name, settings.read(Neighbours).nodes
        self.server = given.haproxy_server or self._node

    def _ask(self, command: str) -> str:
        deadline = time.monotonic() + _RELOADING
        while True:
            try:
                answer = self._exchange(command)
                if answer or not command.startswith(("show stat", "show servers", "show cli")):
                    return answer
                raise ConnectionError("it gave no answer")
            except OSError as error:
                if time.monotonic() > deadline:
                    raise Refusal(
                        f"HAProxy's socket {self.address}: {error}. Check bi100_haproxy_socket and _host."
                    ) from None
            time.sleep(0.1)

    def _exchange(self, command: str) -> str:
        host, _, port = self.address.rpartition(":")
        over_tcp = port.isdigit() and "/" not in host
        connection = (
            socket.create_connection((host.strip("[]"), int(port)), 10) if over_tcp else socket.socket(socket.AF_UNIX)
        )
        with connection:
            connection.settimeout(10)
            if not over_tcp:
                connection.connect(self.address)
            connection.sendall(command.encode() + b"\n")
            with connection.makefile(errors="replace") as answer:
                return answer.read().strip()

    def stats(self) -> list[Row]:
        return [row for row in self._all_stats() if self.pool in ("", row.get("pxname"))]

    def _all_stats(self) -> list[Row]:
        return list(csv.DictReader(self._ask("show stat -1 4 -1").lstrip("# ").splitlines()))

    def _named(self) -> list[Row]:
        """Return the statistics of the server where the settings name it."""
        return [row for row in self.stats() if row["svname"] == self.server]

    def _entries(self) -> dict[str, _Entry]:
        """Return where the settings name the server, by backend, and where else its address is, by backend and name."""
        if self._ask("show cli level") != "admin":
            raise Refusal(f"HAProxy's socket {self.address} needs `level admin`.")
        table = self._ask("show servers state").partition("# ")[2].splitlines()
        everyone = [_Entry.of(row) for row in csv.DictReader(table, delimiter=" ")]
        named = [each for each in everyone if each.server == self.server and self.pool in ("", each.backend)]
        if not named or not re.fullmatch(r"[\w.:-]+", self.server):
            raise Refusal(
                f"HAProxy has no server `{self.server}` in {self.pool or 'any backend'}. "
                "Check bi100_haproxy_server and bi100_haproxy_backend."
            )
        found = {each.backend: each for each in named}
        for each in everyone:
            is_another_node = each.server != self.server and each.server in self._other_nodes  # behind one gateway
            if each not in named and not is_another_node and any(each.leads_to(own, self._node) for own in named):
                found[f"{each.backend}/{each.server}"] = each
        return found

    def admin_states(self) -> dict[str, str]:
        """`ready`, `drain` or `maint`, for each of the server's entries."""
        return {key: each.state for key, each in self._entries().items()}

    def read(self) -> Standing:
        states, rows = self.admin_states(), self._named()
        parked = not any(states.get(row["pxname"]) == "ready" and _takes_turns(row) for row in rows)
        return Standing(self.server, states, any(map(_serves, rows)), parked)

    def notes(self) -> list[str]:
        unchecked = sorted({row["pxname"] for row in self._named() if row["status"] == "no check"})
        found = [f"HAProxy has no `check` in {name}, so nothing shows that it reaches a server." for name in unchecked]
        if more := sorted({each.backend for key, each in self._entries().items() if key != each.backend}):
            found.append(f"HAProxy has more entries for a node in the backend {', '.join(more)}. They are drained too.")
        return found

    def wanted(self, drained: bool) -> States:
        return dict.fromkeys(self.admin_states(), "maint" if drained else "ready")

    def serving(self) -> Serving:
        found: dict[str, list[str]] = {}
        for row in filter(_serves, self._all_stats()):
            found.setdefault(row["pxname"], []).append(row["svname"])
        return found

    def sees_all(self) -> bool:
        """After a reload, the old process finishes its sessions, and the socket leads to the new one."""
        uptime = re.search(r"(?m)^Uptime_sec: (\d+)", self._ask("show info"))
        return bool(uptime and int(uptime[1]) > _OLD_WORKERS)

    def requests(self) -> int:
        rows = self.stats()
        backends = {row["pxname"] for row in rows if row["svname"] == self.server}
        return sum(int(row["stot"]) for row in rows if row["pxname"] in backends)

    def _count(self, *fields: str) -> int:
        own = {(each.backend, each.server) for each in self._entries().values()}
        rows = (row for row in self._all_stats() if (row["pxname"], row["svname"]) in own)
        return sum(int(row[field]) for row in rows for field in fields)

    def set(self, states: States) -> None:
        for key, each in self._entries().items():
            if states.get(key, each.state) != each.state:
                self._set(f"{each.backend}/{each.server}", f"state {states[key]}")

    def set_weight(self, backend: str, server: str, weight: int) -> None:
        self._set(f"{backend}/{server}", f"weight {weight}")

    def _set(self, server: str, what: str) -> None:
        if complaint := self._ask(f"set server {server} {what}"):
            raise Failure(f"HAProxy refused to set {server} to {what}: {complaint}")

    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """`maint` also stops the health checks, each of which would hold the port against a restart.

        It comes last, since with `on-marked-down shutdown-sessions` it ends what is open. But `drain` still admits
        sticky clients, so once one comes, only `maint` lets the sessions run out.
        """
        deadline = time.monotonic() + timeout
        self._stop_admitting()
        admitted, may_move = self._count("stot"), self.given.haproxy_sticky == "move" and not self._maint_cuts()
        while count := self._count("scur", "qcur"):
            if time.monotonic() >= deadline:
                if not cut:
                    raise Failure(still_open(count, timeout))
                break
            say_open(count)
            if self._stop_admitting():
                self.slipped, admitted = True, self._count("stot")
            if may_move and self._count("stot") > admitted:
                self.set(self.wanted(drained=True))
            time.sleep(0.1)
        self.set(self.wanted(drained=True))
        while (count := self._count("scur", "qcur")) and time.monotonic() < deadline:  # one may just have slipped in
            say_open(count)
            time.sleep(0.1)
        if count and not cut:
            raise Failure(still_open(count, timeout))
        for each in self._entries().values() if count else ():
            self._ask(f"shutdown sessions server {each.backend}/{each.server}")

    def _stop_admitting(self) -> bool:
        """Returns whether it still did."""
        ready = [key for key, state in self.admin_states().items() if state == "ready"]
        if ready:
            self.set(dict.fromkeys(ready, "drain"))
        return bool(ready)

    def _maint_cuts(self) -> bool:
        """Only the configuration tells, and from a container or over TCP its files may be out of reach."""
        for path in self._ask("show env HAPROXY_CFGFILES").partition("=")[2].split(";"):
            with contextlib.suppress(OSError):
                if re.search(rb"(?m)^[^#\n]*\bon-marked-down\s+shutdown-sessions", Path(path).read_bytes()):
                    return True
        return False

    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        """A server that leaves `maint` counts as up before any check, so it waits in `drain` until one has passed."""
        now = self.admin_states()
        ready = [row["pxname"] for row in self._named() if states.get(row["pxname"]) == "ready"]
        if should_be_up and ready:
            waking = [backend for backend in ready if now.get(backend) == "maint"]
            self.set(dict.fromkeys(waking, "drain"))
            for row in self._named():
                if row["pxname"] in waking and row["check_fall"] == "1":  # it would look the same before and after
                    self._set(f"{row['pxname']}/{self.server}", "health down")
            self._await_check(ready)
        self.set(states)

    def _await_check(self, backends: list[str]) -> None:
        timeout = self.given.haproxy_check_timeout
        deadline = time.monotonic() + timeout
        while failing := [row for row in self._named() if row["pxname"] in backends and not _passed(row)]:
            if time.monotonic() > deadline:
                row = failing[0]
                raise Failure(
                    f"HAProxy's own check hasn't passed {row['pxname']}/{self.server} at {row['addr']} within "
                    f"{timeout:g} s: {row['check_desc'] or row['status']}. Does the server listen on that address?"
                )
            waiting.say(f"HAProxy's check: {failing[0]['check_desc'] or failing[0]['status']}")
            time.sleep(0.1)


def _takes_turns(row: Row) -> bool:
    return row["weight"] != "0" and row["bck"] != "1"


def _serves(row: Row) -> bool:
    return row["status"].startswith(("UP", "no check")) and _takes_turns(row)


def _passed(row: Row) -> bool:
    """A passed check lifts an up server's health to the top. One that tracks another has only a status, as `UP 1/3`."""
    if row["check_health"]:
        return int(row["check_health"]) >= int(row["check_rise"]) + int(row["check_fall"]) - 1
    return not re.match(r"DOWN|\w+ \d+/", row["status"])
