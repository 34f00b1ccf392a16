"""HTTP to the node's own server. It knows no proxy, and leaves nothing that would keep the port from a restart."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Any, List, Sequence, Tuple

from .._base import logs, tcp
from .._base.errors import Failure, Refusal, SettingsError
from . import tls
from .settings import Trust

Lines = List[Tuple[float, bytes]]
MAX_BYTES = 16 << 20
_QUOTED_BYTES = 300
_TURNED_AWAY = (401, 403)
GENERATED = "vllm:generation_tokens_total|sglang:generation_tokens_total"
OPEN_REQUESTS = "vllm:num_requests_(?:running|waiting|swapped)|sglang:num_(?:running|queue|grammar_queue)_reqs"


@dataclass
class Client:
    """Sends requests to one server.

    The server itself shows whether it speaks TLS: an old release may differ from the new, and a wrapper hides it.
    """

    address: str
    port: int
    keys: Sequence[str] = field(default=(), repr=False)  # of which the server should take one
    trust: Trust = field(default_factory=Trust, repr=False)
    _plain: bool = field(default=False, init=False, repr=False)  # which spares its log a line for each handshake

    def _connect(self, timeout: float) -> socket.socket:
        if self.trust.tls_pem and not self._plain:
            if secured := tls.connect(self.address, self.port, self.trust, timeout):
                return secured
            self._plain = True
        return tcp.connect(self.address, self.port, timeout)

    def request(self, path: str, body: object = None, timeout: float = 10) -> tuple[int, bytes]:
        """Return the status and the body of an answer. A request with a body is a POST."""
        status, lines = self.lines(path, body, timeout)
        return status, b"".join(line for _, line in lines)

    def lines(self, path: str, body: object, timeout: float, hang_up: bool = False) -> tuple[int, Lines]:
        """Return the status, and each line of the answer with the time at which it came.

        `hang_up` stops at the first line. A body of bytes is sent as it is, and any other as JSON.
        """
        for key in self.keys or [""]:
            status, lines = self._exchange(path, body, timeout, key, hang_up)
            if status not in _TURNED_AWAY:
                break
        return status, lines

    def _exchange(self, path: str, body: object, timeout: float, key: str, hang_up: bool = False) -> tuple[int, Lines]:
        """Send one request with one key, and read its answer within `timeout` seconds in all."""
        headers = {"Content-Type": "application/json"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        connection = http.client.HTTPConnection(self.address, self.port, timeout=timeout)
        deadline = time.monotonic() + timeout
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(connection.close)
                connection.sock = self._connect(timeout)
                timer = threading.Timer(timeout, _hang_up, [connection.sock])  # for an answer that trickles
                timer.start()
                stack.callback(timer.cancel)
                data = body if isinstance(body, bytes) else json.dumps(body)
                connection.request("POST" if body else "GET", path, data if body else None, headers)
                response = stack.enter_context(connection.getresponse())
                lines = []
                room = MAX_BYTES
                while room and (line := response.readline(room)):
                    lines.append((time.monotonic(), line))
                    room = 0 if hang_up else room - len(line)
        except ValueError:
            raise SettingsError("bi100_api_key holds characters that an HTTP header can't carry.") from None
        except (OSError, http.client.HTTPException) as error:
            self._plain = False
            hung_up = isinstance(error, (ConnectionResetError, http.client.BadStatusLine))
            if hung_up and not self.trust.tls_pem and tls.spoken(self.address, self.port):
                raise Refusal(f"The server on port {self.port} speaks TLS. {tls.NEEDS_CA}") from None
            if time.monotonic() < deadline:
                raise Failure(f"{path} on port {self.port} failed: {error!r}.") from None
        if time.monotonic() >= deadline:
            raise Failure(f"{path} on port {self.port} gave no answer within {timeout:g} s.")
        return response.status, lines

    def json(self, path: str, body: object = None, timeout: float = 10) -> Any:
        status, data = self.request(path, body, timeout)
        if status == 200:
            with contextlib.suppress(ValueError):
                return json.loads(data)
        raise complaint(path, self.port, status, data)

    def healthy(self) -> bool:
        try:
            return self.request("/health")[0] == 200
        except Refusal:  # it may well be healthy, and waiting won't make us trust it
            raise
        except Failure:
            return False

    def says_it_is_dead(self, timeout: float) -> bool:
        """Return whether /health fails or the port is closed. A server that is only too busy to answer isn't dead."""
        started = time.monotonic()
        try:
            return self.request("/health", timeout=timeout)[0] >= 500
        except Failure:
            return time.monotonic() - started < timeout

    def wants_key(self, timeout: float = 10) -> bool:
        """Return whether the server turns away a request without a key. No engine guards /health or /metrics."""
        return self._exchange("/v1/models", None, timeout, "")[0] in _TURNED_AWAY

    def metric(self, names: str) -> float | None:
        """Return the sum of the series whose names match, or None where /metrics has none or no server answers."""
        try:
            return total(self.request("/metrics")[1].decode(errors="replace"), names)
        except Failure:
            return None

    def open_requests(self) -> int | None:
        """Return how many requests run or wait, or None if the server has no such gauges."""
        count = self.metric(OPEN_REQUESTS)
        return None if count is None else round(count)


def total(metrics: str, names: str) -> float | None:
    """Return the sum of the series in a /metrics page whose names match the pattern, or None if none does."""
    values = re.findall(rf"^(?:{names})(?:{{.*}})? (\d+\.?\d*(?:e[+-]?\d+)?)", metrics, re.M)
    return sum(map(float, values)) if values else None


def complaint(path: str, port: int, status: int, data: bytes) -> Failure:
    """Return the failure for an answer that wasn't the expected one."""
    if status in _TURNED_AWAY:
        return SettingsError(f"The server on port {port} refuses our API key. Check bi100_api_key.")
    message = _beginning(data) if status < 500 else shareable_error(data)
    return Failure(f"{path} answered with status {status}" + (f": {message}" if message else " and no message."))


def shareable_error(data: bytes) -> str:
    """Return what may be shown of an error of the server's own. It is cut down like a line of its log.

    An engine that raises for one request sends the exception to all that are open, so it may quote any client.
    """
    return logs.shareable(_beginning(data))


def _beginning(data: bytes) -> str:
    return " ".join(data[:_QUOTED_BYTES].decode(errors="replace").split())


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
