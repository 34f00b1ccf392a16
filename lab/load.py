"""Constant streaming load on a port, which counts how each stream ended."""

import http.client
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from lab.node import SERVED_NAME


@dataclass
class Tally:
    """`failed` streams never began, and `cut` ones began but didn't end. `errors` says why, for both."""

    complete: int = 0
    failed: int = 0
    cut: int = 0
    errors: list[str] = field(default_factory=list)


def _stream(port: int, body: str) -> tuple[str, str]:
    """One request: the field of the tally that it counts in, and what went wrong."""
    outcome = "failed"
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                return outcome, f"status {response.status}"
            outcome = "cut"
            events = response.read().decode()
    except (OSError, http.client.HTTPException) as error:
        return outcome, repr(error)
    # After an error in mid-stream, vLLM still sends [DONE].
    if '"finish_reason":"length"' in events and events.rstrip().endswith("data: [DONE]"):
        return "complete", ""
    return outcome, f"the stream ended with {events[-200:]!r}"


@contextmanager
def load(port: int, clients: int = 2, tokens: int = 16, pause: float = 0.2, limit: int = 5000) -> Iterator[Tally]:
    """Each client streams one completion after another, `limit` at most. On leaving, open streams finish.

    The prompt is shorter than a cache block, so an unpatched server survives it if chunked prefill is off.
    """
    request = {"prompt": "Hello", "max_tokens": tokens, "temperature": 0, "stream": True, "ignore_eos": True}
    body = json.dumps({"model": SERVED_NAME, **request})
    tally, lock, stop = Tally(), threading.Lock(), threading.Event()

    def client() -> None:
        for _ in range(limit):
            outcome, error = _stream(port, body)
            with lock:
                vars(tally)[outcome] += 1
                if error:
                    tally.errors.append(error)
            if stop.wait(pause):
                return

    threads = [threading.Thread(target=client, daemon=True) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield tally
    finally:
        stop.set()
        for thread in threads:
            thread.join()
