"""One server in HAProxy, through the admin socket (management guide, section 9.3)."""

from __future__ import annotations

import csv
import re
import socket
import time
from dataclasses import dataclass
from typing import Any, Mapping

from .._base.errors import Failure, Refusal

OPTIONS = {
    "state": {"type": "str", "choices": ["read", "drained", "restored"], "default": "read"},
    "to": {"type": "dict"},
}
CHECK_TIMEOUT = 120
_FORCED_MAINTENANCE, _FORCED_DRAIN = 0x01, 0x08


@dataclass(frozen=True)
class HAProxy:
    address: str
    server: str
    backend: str = ""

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

    def _stats(self) -> list[dict[str, str]]:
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

    def serving(self) -> list[str]:
        """All the servers that get traffic."""
        return sorted({row["svname"] for row in self._stats() if row["status"].startswith(("UP", "no check"))})

    def sessions(self) -> int:
        return sum(int(row["scur"]) + int(row["qcur"]) for row in self._stats() if row["svname"] == self.server)

    def set(self, states: Mapping[str, str]) -> bool:
        now = self.admin_states()
        changes = {backend: state for backend, state in states.items() if now.get(backend, state) != state}
        for backend, state in changes.items():
            complaint = self._ask(f"set server {backend}/{self.server} state {state}")
            if complaint:
                raise Failure(f"HAProxy refused to set {backend}/{self.server} to {state}: {complaint}")
        return bool(changes)

    def drain(self, timeout: float, cut: bool) -> bool:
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
        return self.set(dict.fromkeys(states, "maint"))

    def restore(self, states: Mapping[str, str], timeout: float) -> bool:
        changed = self.set(states)
        deadline = time.monotonic() + timeout
        while timeout and "ready" in states.values() and not self._up(states):
            if time.monotonic() > deadline:
                raise Failure(f"HAProxy's own check hasn't passed {self.server} within {timeout:g} s.")
            time.sleep(0.1)
        return changed

    def _up(self, states: Mapping[str, str]) -> bool:
        rows = (row for row in self._stats() if row["svname"] == self.server and states.get(row["pxname"]) == "ready")
        return not any(row["status"].startswith("DOWN") for row in rows)


def bring(settings: Mapping[str, Any], state: str, to: Mapping[str, str] | None, check_mode: bool) -> dict[str, Any]:
    """The work of the module `haproxy`, and its result."""
    name = settings["haproxy_server"] or settings["name"]
    proxy = HAProxy(settings["haproxy_socket"], name, settings["haproxy_backend"] or "")
    now = proxy.admin_states()
    wanted = {"read": now, "drained": dict.fromkeys(now, "maint"), "restored": to or dict.fromkeys(now, "ready")}[state]
    if state == "drained" and not check_mode:
        proxy.drain(settings["drain_timeout"], cut=settings["drain_policy"] == "cut")
    if state == "restored" and not check_mode:
        proxy.restore(wanted, CHECK_TIMEOUT if settings["should_be_up"] else 0)
    serving = proxy.serving()
    return {
        "changed": wanted != now,
        "balancer": {"server": name, "states": proxy.admin_states(), "up": name in serving},
        "serving_servers": serving,
    }


def still_open(count: int, timeout: float) -> str:
    return (
        f"{count} requests are still open after {timeout:g} s. The server was not stopped. "
        "Raise bi100_drain_timeout, or set bi100_drain_policy=cut."
    )
