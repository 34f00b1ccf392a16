"""Read what the OpenAI routes send, whole or streamed. An answer that can't be right raises `Failure`."""

from __future__ import annotations

import json
import math
import re
import statistics
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

from .._base.errors import Failure
from .answers import Answer, Step


@dataclass(frozen=True)
class Completion:
    text: str = ""
    tokens: Answer = ()  # empty without log-probabilities
    finish: str = ""
    usage: tuple[int, int, int] | None = None  # prompt, completion, total
    token_s: float | None = None  # the median time from one streamed token to the next

    @property
    def answer(self) -> Answer:
        """Without tokens, pieces of the text stand for them."""
        return self.tokens or tuple(map(Step, re.findall(r"\s*\S{1,4}|\s+", self.text)))


def whole(data: bytes) -> Completion:
    return _joined([(0, data)])


def streamed(lines: Sequence[tuple[float, bytes]]) -> Completion:
    """`lines` come with the times of their arrival."""
    events = [(time, line[5:].strip()) for time, line in lines if line.startswith(b"data:")]
    if not events or events[-1][1] != b"[DONE]":
        raise Failure(f"The stream broke off after {len(events)} events, without [DONE].")
    completion = _joined(events[:-1])
    if not completion.finish:
        raise Failure("The stream ended without a finish_reason.")
    return completion


def _joined(events: Sequence[tuple[float, bytes]]) -> Completion:
    text, tokens, finish, usage, arrivals = "", [], "", None, []
    for time, data in events:
        try:
            event = json.loads(data)
            for choice in event["choices"][:1]:
                piece, steps = _text(choice), list(_steps(choice.get("logprobs") or {}))
                text, finish = text + piece, choice.get("finish_reason") or finish
                tokens += steps
                arrivals += [(time, len(steps) or 1)] if piece or steps else []
            if counts := event.get("usage"):
                usage = int(counts["prompt_tokens"]), int(counts["completion_tokens"]), int(counts["total_tokens"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Failure(f"The server answered without tokens: {data[:300].decode(errors='replace')}") from None
    if not (text or tokens or finish):
        raise Failure(f"The server answered without tokens: {b''.join(data for _, data in events)[:300]!r}")
    pauses = [(now - then) / count for (then, _), (now, count) in zip(arrivals, arrivals[1:])]
    return Completion(text, tuple(tokens), finish, usage, statistics.median(pauses) if len(pauses) > 4 else None)


def _text(choice: Mapping[str, Any]) -> str:
    message = choice.get("message") or choice.get("delta") or {}
    thought = message.get("reasoning_content") or message.get("reasoning")
    return "".join(filter(None, (choice.get("text"), thought, message.get("content"))))


def _steps(scores: Mapping[str, Any]) -> Iterator[Step]:
    for each in scores.get("content") or ():  # as chat has them
        yield _step(each["token"], each["logprob"], {top["token"]: top["logprob"] for top in each["top_logprobs"]})
    tokens = scores.get("tokens") or ()
    for token, logprob, top in zip(tokens, scores.get("token_logprobs", ()), scores.get("top_logprobs") or tokens):
        yield _step(token, logprob, top if isinstance(top, dict) else {})


def _step(token: str, logprob: float, top: Mapping[str, float]) -> Step:
    # vLLM sends -9999 in place of minus infinity, which a chosen token can't have.
    numbers = [logprob, *top.values()]
    if not all(isinstance(n, (int, float)) and math.isfinite(n) for n in numbers) or not -9999 < logprob <= 1e-3:
        raise Failure(f"The server answered with log-probabilities that can't be right: {numbers}.")
    if not any(numbers):  # speculative decoding computes none, and sends 0.0
        return Step(token)
    return Step(token, round(logprob, 4), {name: round(value, 4) for name, value in top.items() if value > -9999})
