"""An HTTP client for the node's own server.

It ignores proxy settings. It closes connections with a reset, since a connection in TIME_WAIT would keep a restarted
server from binding the port.
"""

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

    With a trusted authority, it tries TLS first and falls back to plain HTTP. The settings can't tell which is right:
    an old release may differ from the new one, and a wrapper script hides the server's flags.
    """

    address: str
    port: int
    keys: Sequence[str] = field(default=(), repr=False)  # API keys, tried in turn until the server accepts one
    trust: Trust = field(default_factory=Trust, repr=False)
    # Remembers that the server speaks plain HTTP. Each further TLS handshake would add a line to its log.
    _plain: bool = field(default=False, init=False, repr=False)

    def _connect(self, timeout: float) -> socket.socket:
        """Connect with TLS if an authority is set and the server speaks it, and otherwise without."""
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

        With `hang_up`, the connection is closed after the first line. A body of bytes is sent as it is, and any other
        as JSON. If the server rejects an API key, the request is sent again with the next one.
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
                # The socket's timeout applies to each read, so it wouldn't end an answer that arrives slowly.
                timer = threading.Timer(timeout, _hang_up, [connection.sock])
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
        """Return the parsed JSON of an answer. Raise if the status isn't 200, or the body isn't JSON."""
        status, data = self.request(path, body, timeout)
        if status == 200:
            with contextlib.suppress(ValueError):
                return json.loads(data)
        raise complaint(path, self.port, status, data)

    def healthy(self) -> bool:
        """Return whether /health answers with 200. A problem with TLS or its certificate raises instead."""
        try:
            return self.request("/health")[0] == 200
        except Refusal:  # a TLS problem, which waiting for the server won't fix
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
        """Return whether the server rejects a request without a key.

        This asks for /v1/models, since no engine wants a key for /health or /metrics.
        """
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
    """Return the part of a server's error message that may be shown. It is filtered like a line of the log.

    When one request makes the engine raise, every open request gets that exception. So the answer to our request may
    quote another client's prompt.
    """
    return logs.shareable(_beginning(data))


def _beginning(data: bytes) -> str:
    return " ".join(data[:_QUOTED_BYTES].decode(errors="replace").split())


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
