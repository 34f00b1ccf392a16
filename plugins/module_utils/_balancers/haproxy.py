"""One server in HAProxy, through the admin socket (management guide, section 9.3)."""

from __future__ import annotations

import csv
import re
import socket
import time
from dataclasses import dataclass

from .._base.errors import Failure, Refusal
from .._base.settings import Call, Settings
from .base import Balancer, Standing, States, still_open

_FORCED_MAINTENANCE, _FORCED_DRAIN = 0x01, 0x08


@dataclass(frozen=True)
class HAProxySettings:
    haproxy_socket: str
    haproxy_backend: str | None
    haproxy_server: str | None


class HAProxy(Balancer):
    name, switch = "haproxy", "haproxy_socket"

    def __init__(self, settings: Settings) -> None:
        given = settings.read(HAProxySettings)
        self.address, self.backend = given.haproxy_socket, given.haproxy_backend or ""
        self.server = given.haproxy_server or settings.read(Call).name

    def _ask(self, command: str) -> str:
        host, _, port = self.address.rpartition(":")
        try:
            if port.isdigit() and "/" not in host:
                connection = socket.create_connection((host.strip("[]"), int(port)), 10)
            else:
                connection = socket.socket(socket.AF_UNIX)
                connection.settimeout(10)
                connection.connect(self.address)
            with connection, connection.makefile(errors="replace") as answer:
                connection.sendall(command.encode() + b"\n")
                return answer.read().strip()
        except OSError as error:
            raise Refusal(f"HAProxy's socket {self.address}: {error}. Check bi100_haproxy_socket and _host.") from None

    def stats(self) -> list[dict[str, str]]:
        rows = csv.DictReader(self._ask("show stat -1 4 -1").lstrip("# ").splitlines())
        return [row for row in rows if self.backend in ("", row.get("pxname"))]

    def admin_states(self) -> dict[str, str]:
        """`ready`, `drain` or `maint`, in each backend that has the server."""
        if self._ask("show cli level") != "admin":
            raise Refusal(f"HAProxy's socket {self.address} needs `level admin`.")
        rows = [line.split() for line in self._ask("show servers state").splitlines()[2:]]
        flags = {row[1]: int(row[6]) for row in rows if row[3:4] == [self.server] and self.backend in ("", row[1])}
        if not flags or not re.fullmatch(r"[\w.:-]+", self.server):
            raise Refusal(
                f"HAProxy has no server `{self.server}` in {self.backend or 'any backend'}. "
                "Check bi100_haproxy_server and bi100_haproxy_backend."
            )
        return {
            backend: "maint" if bits & _FORCED_MAINTENANCE else "drain" if bits & _FORCED_DRAIN else "ready"
            for backend, bits in flags.items()
        }

    def read(self) -> Standing:
        states = self.admin_states()
        return Standing(self.server, states, self.server in self.serving(), "ready" not in states.values())

    def wanted(self, drained: bool) -> States:
        return dict.fromkeys(self.admin_states(), "maint" if drained else "ready")

    def serving(self) -> list[str]:
        return sorted({row["svname"] for row in self.stats() if row["status"].startswith(("UP", "no check"))})

    def sessions(self) -> int:
        return sum(int(row["scur"]) + int(row["qcur"]) for row in self.stats() if row["svname"] == self.server)

    def set(self, states: States) -> None:
        now = self.admin_states()
        for backend, state in states.items():
            if now.get(backend, state) != state:
                self._set(f"{backend}/{self.server}", f"state {state}")

    def set_weight(self, backend: str, server: str, weight: int) -> None:
        self._set(f"{backend}/{server}", f"weight {weight}")

    def _set(self, server: str, what: str) -> None:
        if complaint := self._ask(f"set server {server} {what}"):
            raise Failure(f"HAProxy refused to set {server} to {what}: {complaint}")

    def drain(self, timeout: float, cut: bool) -> None:
        """Let the open sessions end, then stop the health checks too: each would hold the port against a restart."""
        states = self.admin_states()
        self.set({backend: "drain" for backend, state in states.items() if state == "ready"})
        deadline = time.monotonic() + timeout
        while self.sessions() and time.monotonic() < deadline:
            time.sleep(0.1)
        if self.sessions() and not cut:
            raise Failure(still_open(self.sessions(), timeout))
        for backend in states if cut else ():
            self._ask(f"shutdown sessions server {backend}/{self.server}")
        self.set(dict.fromkeys(states, "maint"))

    def restore(self, states: States, timeout: float) -> None:
        self.set(states)
        deadline = time.monotonic() + timeout
        while timeout and "ready" in states.values() and not self._up(states):
            if time.monotonic() > deadline:
                raise Failure(f"HAProxy's own check hasn't passed {self.server} within {timeout:g} s.")
            time.sleep(0.1)

    def _up(self, states: States) -> bool:
        rows = (row for row in self.stats() if row["svname"] == self.server and states.get(row["pxname"]) == "ready")
        return not any(row["status"].startswith("DOWN") for row in rows)
