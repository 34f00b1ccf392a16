"""What is kept of a timed request: its times, its counts, and hashes in place of its text."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping, Sequence, Tuple

from .._base.errors import Failure

Token = Tuple[str, Mapping[str, float]]  # the chosen token, and the likeliest tokens' log-probabilities


@dataclass(frozen=True)
class Sample:
    """The measurements of one request, or of one burst of requests."""

    name: str
    error: str = ""  # in our words, since a server's may quote the prompt
    status: int = 200
    prompt_tokens: int = 0
    asked: int = 0  # how many tokens were asked for
    tokens: int = 0  # how many came
    seconds: float = 0
    first_token_s: float | None = None
    token_s: float | None = None  # the mean time from one token to the next
    starved: float = 0  # the share of its time for which the server's threads waited for a CPU
    text_hash: str = ""
    answer: Sequence[Token] = ()  # with each token hashed. Empty without log-probabilities


@dataclass
class _Stream:
    """What has been read of a streamed answer so far."""

    texts: dict[str, str] = field(default_factory=dict)  # by the field that holds them
    answer: list[Token] = field(default_factory=list)
    arrivals: list[tuple[float, int]] = field(default_factory=list)  # the time of each event, and its tokens
    finish: str = ""
    usage: Mapping[str, int] = field(default_factory=dict)

    def add(self, time: float, event: Mapping[str, Any]) -> None:
        """Enter one event of the stream, which came at that time."""
        self.usage = event.get("usage") or self.usage
        for choice in event["choices"][:1]:
            tokens = list(_tokens(choice.get("logprobs") or {}))
            pieces = [(name, text) for name, text in _pieces(choice) if text]
            for name, text in pieces:
                self.texts[name] = self.texts.get(name, "") + text
            if tokens or pieces:  # a chat's role and a prefill's chunks come as events without either
                self.arrivals.append((time, len(tokens) or 1))
            self.answer += tokens
            self.finish = choice.get("finish_reason") or self.finish


def of_stream(name: str, lines: Sequence[tuple[float, bytes]], started: float, asked: int, key: str) -> Sample:
    """Return the sample for a streamed answer.

    Its tokens are hashed with the secret `key`, since anyone could reverse a plain hash by trying the whole vocabulary.
    """
    stream = _read(lines)
    # `usage` isn't used for this, since vLLM 0.6.3 counts a prefill's chunks among a stream's completion tokens.
    tokens_seen = len(stream.answer) or len(stream.arrivals)
    tokens = asked if stream.finish == "length" else tokens_seen
    first_time, tokens_in_first_event = stream.arrivals[0] if stream.arrivals else (lines[-1][0], 0)
    token_s = None
    if len(stream.arrivals) > 4 and tokens > tokens_in_first_event:
        token_s = (stream.arrivals[-1][0] - first_time) / (tokens - tokens_in_first_event)

    def hashed(token: str) -> str:
        return hashlib.blake2b(token.encode(errors="replace"), key=key.encode(), digest_size=5).hexdigest()

    return Sample(
        name,
        prompt_tokens=int(stream.usage.get("prompt_tokens") or 0),
        asked=asked,
        tokens=tokens,
        seconds=lines[-1][0] - started,
        first_token_s=first_time - started,
        token_s=token_s,
        text_hash=short_hash(stream.texts),
        answer=[(hashed(token), {hashed(other): top[other] for other in top}) for token, top in stream.answer],
    )


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _read(lines: Sequence[tuple[float, bytes]]) -> _Stream:
    """Return what the lines of a stream hold. Raise `Failure` if it has an error or no end."""
    stream = _Stream()
    for time, line in lines:
        if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
            try:
                stream.add(time, json.loads(line[5:]))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise Failure("its stream held an error") from None
    if not stream.finish:
        raise Failure("its stream broke off")
    return stream


def _pieces(choice: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Yield the texts in one event's choice, each with the kind of field that holds it."""
    delta = choice.get("delta") or {}
    yield "content", choice.get("text") or delta.get("content")
    yield "reasoning", delta.get("reasoning_content") or delta.get("reasoning")
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        yield "calls", (function.get("name") or "") + (function.get("arguments") or "")


def _tokens(logprobs: Mapping[str, Any]) -> Iterator[Token]:
    """Yield the tokens in an event's `logprobs`, whether of a chat or of a completion."""
    for step in logprobs.get("content") or ():  # as a chat has them
        # Two tokens may have the same text. In this order, the likelier one overwrites the other.
        least_likely_first = reversed(step.get("top_logprobs") or [])
        yield step["token"], {other["token"]: round(other["logprob"], 4) for other in least_likely_first}
    tokens = logprobs.get("tokens") or []
    for token, top in zip(tokens, logprobs.get("top_logprobs") or [None] * len(tokens)):
        yield token, {other: round(logprob, 4) for other, logprob in (top or {}).items()}
