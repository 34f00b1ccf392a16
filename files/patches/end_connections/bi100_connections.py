"""ASGI middleware with which a draining server ends each connection after its answer.

It only adds `Connection: close`. Closing without that header would fail the request that a client is about to send.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

DRAIN_SIGNAL = 57  # a real-time signal. The node sends it only to a process that catches it
_DRAIN_SECONDS = 3600  # if the drain is called off, the server keeps connections open again after this long
_drain_ends = 0.0


def _begin_drain(*_: object) -> None:
    """Handle DRAIN_SIGNAL: end every connection after its answer, for the next _DRAIN_SECONDS."""
    global _drain_ends
    _drain_ends = time.monotonic() + _DRAIN_SECONDS


class EndConnections:
    """Adds `Connection: close` to each answer during a drain.

    With `streams`, it always adds it to a stream, since a stream's headers may go before a drain begins.
    """

    def __init__(self, app: Callable[..., Awaitable[None]], streams: bool = False) -> None:
        self.app = app
        self.streams = streams
        # Only the main thread may set a handler, and an engine may run further servers in other threads.
        if threading.current_thread() is threading.main_thread():
            signal.signal(DRAIN_SIGNAL, _begin_drain)
            signal.siginterrupt(DRAIN_SIGNAL, False)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Callable[..., Awaitable[None]]) -> None:
        async def send_marked(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": self._marked(list(message.get("headers", ())))}
            await send(message)

        has_the_header = scope.get("http_version") == "1.1"  # HTTP/2 forbids it
        await self.app(scope, receive, send_marked if has_the_header else send)

    def _marked(self, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """Return an answer's headers, with `Connection: close` if its connection is to end."""
        draining = time.monotonic() < _drain_ends
        is_stream = dict(headers).get(b"content-type", b"").startswith(b"text/event-stream")
        if not (draining or (self.streams and is_stream)):
            return headers
        others = [(name, value) for name, value in headers if name.lower() != b"connection"]
        return [*others, (b"connection", b"close")]
