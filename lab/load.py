"""Constant load on a port from clients that keep their connections, which counts how each request ended."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import httpx2
import openai

from lab.node import SERVED_NAME


@dataclass
class Tally:
    """`failed` answers never began, and `cut` ones began but didn't end. `errors` says why, for both."""

    begun: int = 0  # answers whose head has come, whether or not they have ended
    complete: int = 0
    failed: int = 0
    cut: int = 0
    connections: int = 0  # how many carried an answer
    errors: list[str] = field(default_factory=list)


def client(port: int, key: str = "none") -> openai.OpenAI:
    """Return OpenAI's own client, which keeps its connections. It never retries, so that a failed request shows."""
    direct = openai.DefaultHttpxClient(trust_env=False)
    address = f"http://127.0.0.1:{port}/v1"
    return openai.OpenAI(base_url=address, api_key=key, max_retries=0, timeout=120, http_client=direct)


def _ask(pool: openai.OpenAI, tokens: int, stream: bool, on_begin: Callable[[object], None]) -> tuple[str, str]:
    """Send one request, and return the field of the tally that it counts in and what went wrong.

    `on_begin` is called with the connection as soon as the answer begins.
    """
    request = {"model": SERVED_NAME, "prompt": "Hello", "max_tokens": tokens, "temperature": 0}
    request |= {"stream": stream, "ignore_eos": True}
    outcome = "failed"
    try:
        # The whole body is read. A reader that stops at [DONE], as the parsing one does, gives its connection up.
        with closing(pool.post("/completions", body=request, cast_to=httpx2.Response, stream=True)) as response:
            outcome = "cut"
            on_begin(response.extensions["network_stream"])
            body = response.read().decode()
    except openai.APIStatusError as error:
        return outcome, f"status {error.status_code}"
    except (openai.APIConnectionError, httpx2.TransportError) as error:
        return outcome, repr(error.__cause__ or error)
    finished = re.search(r'"finish_reason": ?"length"', body)  # after an error in mid-stream, vLLM still sends [DONE]
    lacks_its_end = stream and not body.rstrip().endswith("data: [DONE]")
    if finished and not lacks_its_end:
        return "complete", ""
    return outcome, f"the answer ended with {body[-200:]!r}"


@contextmanager
def load(
    port: int,
    clients: int = 2,
    tokens: int = 16,
    pause: float = 0.2,
    limit: int = 5000,
    stream: bool = True,
    key: str = "none",
) -> Iterator[Tally]:
    """Send requests while the block runs, and yield their tally.

    Each client asks for one completion after another, `limit` at most. On leaving, open requests finish.
    The prompt is shorter than a cache block, so an unpatched server survives it if chunked prefill is off.
    """
    tally = Tally()
    lock = threading.Lock()
    stop = threading.Event()
    connections: set[object] = set()

    def count_beginning(connection: object) -> None:
        with lock:
            connections.add(connection)
            tally.connections = len(connections)
            tally.begun += 1

    def keep_asking(pool: openai.OpenAI) -> None:
        with pool:
            for _ in range(limit):
                outcome, error = _ask(pool, tokens, stream, count_beginning)
                with lock:
                    vars(tally)[outcome] += 1
                    if error:
                        tally.errors.append(error)
                if stop.wait(pause):
                    return

    threads = [threading.Thread(target=keep_asking, args=[client(port, key)], daemon=True) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield tally
    finally:
        stop.set()
        for thread in threads:
            thread.join()
