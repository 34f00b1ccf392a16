"""HTTP to the node's own server. It knows no proxy, and leaves nothing that would keep the port from a restart."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import Failure, SettingsError

MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Client:
    address: str
    port: int
    key: str = field(default="", repr=False)

    def request(self, path: str, body: object = None, timeout: float = 10) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {self.key}"} if self.key else {})}
        connection = http.client.HTTPConnection(self.address, self.port, timeout=timeout)
        deadline = time.monotonic() + timeout
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(connection.close)
                connection.connect()
                # Closing with a reset leaves no TIME_WAIT, over which vLLM 0.6.3 can't bind.
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                timer = threading.Timer(timeout, _hang_up, [connection.sock])  # for an answer that trickles
                timer.start()
                stack.callback(timer.cancel)
                connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
                response = stack.enter_context(connection.getresponse())
                answer = response.status, response.read(MAX_BYTES)
        except ValueError:
            raise SettingsError("bi100_api_key holds characters that an HTTP header can't carry.") from None
        except (OSError, http.client.HTTPException) as error:
            if time.monotonic() < deadline:
                raise Failure(f"{path} on port {self.port} failed: {error!r}.") from None
        if time.monotonic() >= deadline:
            raise Failure(f"{path} on port {self.port} gave no answer within {timeout:g} s.")
        return answer

    def json(self, path: str, body: object = None, timeout: float = 10) -> Any:
        status, data = self.request(path, body, timeout)
        if status in (401, 403):
            raise SettingsError(f"The server on port {self.port} refuses our API key. Check bi100_api_key.")
        if status == 200:
            with contextlib.suppress(ValueError):
                return json.loads(data)
        raise Failure(f"{path} answered with status {status}: {data[:300].decode(errors='replace')}")

    def healthy(self) -> bool:
        try:
            return self.request("/health")[0] == 200
        except Failure:
            return False

    def open_requests(self) -> int | None:
        """Running and waiting requests, or None where /metrics has no such gauges or no server answers."""
        try:
            metrics = self.request("/metrics")[1].decode(errors="replace")
        except Failure:
            return None
        names = "vllm:num_requests_(?:running|waiting|swapped)|sglang:num_(?:running|queue)_reqs"
        gauges = re.findall(rf"^(?:{names})(?:{{.*}})? ([\d.e+]+)", metrics, re.M)
        return round(sum(map(float, gauges))) if gauges else None


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
