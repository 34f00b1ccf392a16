"""Median time to first token of a running OpenAI-style server on this host, for prompts that it hasn't seen.

With --decode, also the tokens a second that follow such a prompt.
The key, if the server wants one, is taken from VLLM_API_KEY.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

TOKEN_IDS = range(10, 200)  # in every vocabulary


@contextmanager
def ask(port: int, path: str, body: dict[str, Any] | None = None) -> Iterator[http.client.HTTPResponse]:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("VLLM_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=3600)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            if response.status != 200:
                sys.exit(
                    f"{path} on port {port} answered {response.status}: {response.read(500).decode(errors='replace')}"
                )
            yield response
    except (OSError, http.client.HTTPException) as error:
        sys.exit(f"No answer to {path} on port {port}: {error}")


def first_token_seconds(port: int, model: str, tokens: int) -> float:
    """The prompt is random, so a prefix cache holds none of it, and the answer is one token long."""
    body = {"model": model, "prompt": random.choices(TOKEN_IDS, k=tokens), "max_tokens": 1, "temperature": 0}
    began = time.perf_counter()
    with ask(port, "/v1/completions", body) as response:
        response.read()
    return time.perf_counter() - began


def tokens_a_second(port: int, model: str, prompt: list[int], answer: int) -> float:
    """From the first streamed token to the last. The chunks of a long prefill send events with no token."""
    body = {"model": model, "prompt": prompt, "max_tokens": answer + 1, "temperature": 0}
    with ask(port, "/v1/completions", body | {"stream": True, "ignore_eos": True}) as response:
        arrivals = [time.perf_counter() for line in response if line.startswith(b"data: {")][-answer - 1 :]
    if len(arrivals) <= answer:
        sys.exit(f"The stream on port {port} had {len(arrivals)} events for {answer + 1} tokens.")
    return answer / (arrivals[-1] - arrivals[0])


def model_of(port: int) -> str:
    with ask(port, "/v1/models") as response:
        return json.load(response)["data"][0]["id"]


def take_turns(ports: list[int], runs: int, unit: str, measure: Callable[[int], float]) -> None:
    """Measure the servers in turn, after a round that warms them up, and print each one's figures."""
    _, *rounds = [[measure(port) for port in ports] for _ in range(runs + 1)]
    for index, port in enumerate(ports):
        figures = [one_round[index] for one_round in rounds]
        line = f"port {port}: {statistics.median(figures):.1f} {unit}, from {min(figures):.1f} to {max(figures):.1f}"
        if index > 0 and runs > 1:
            ratios = [one_round[index] / one_round[0] for one_round in rounds]
            error = statistics.stdev(ratios) / runs**0.5
            line += f"; {statistics.mean(ratios):.3f} times the first server's, with a standard error of {error:.3f}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ports", type=int, nargs="+", metavar="port", help="several servers take turns")
    parser.add_argument("--tokens", type=int, default=32768, help="length of a prompt (default: %(default)s)")
    parser.add_argument("--prompts", type=int, default=5, help="prompts timed, after one more (default: %(default)s)")
    parser.add_argument("--decode", type=int, default=0, metavar="N", help="also time answers of N tokens")
    parser.add_argument("--answers", type=int, default=20, help="answers timed, to one prompt (default: %(default)s)")
    options = parser.parse_args()
    if min(options.tokens, options.prompts, options.answers) < 1:
        parser.error("--tokens, --prompts and --answers must be at least 1")
    models = {port: model_of(port) for port in options.ports}
    take_turns(
        options.ports,
        options.prompts,
        "ms to the first token",
        lambda port: first_token_seconds(port, models[port], options.tokens) * 1e3,
    )
    if options.decode > 0:
        prompt = random.choices(TOKEN_IDS, k=options.tokens)
        take_turns(
            options.ports,
            options.answers,
            "tokens a second",
            lambda port: tokens_a_second(port, models[port], prompt, options.decode),
        )


if __name__ == "__main__":
    main()
