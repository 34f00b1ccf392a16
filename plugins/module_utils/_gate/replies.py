"""Parse a server's answer, whole or streamed. A malformed answer, or one with impossible numbers, raises `Failure`."""

from __future__ import annotations

import base64
import json
import math
import re
import statistics
import struct
from dataclasses import dataclass, field, replace
from typing import Any, Iterator, Mapping, Sequence

from .._base.errors import Failure
from .._serving.client import shareable_error
from .answers import Answer, Token

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
# The names of the fields that hold vectors, texts, token counts and prompt sizes, on routes other than those two.
_NUMBERS = ("embedding", "data", "probs", "score", "relevance_score")
_TEXTS = ("text", "content", "thinking", "prompt")
_COUNTS = ("tokens", "count", "input_tokens")
_PROMPT_SIZES = ("prompt_tokens", "prompt_eval_count")
_CONSTANTS = ("object", "role")  # fields whose value is recorded with their name, so that a changed value shows
_FOLDED_LENGTH = 64
_DEEPEST = 8
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, struct.error)


@dataclass(frozen=True)
class Completion:
    """A parsed answer. Its text, tokens, finish reason, calls and times are those of the first choice."""

    text: str = ""  # the reasoning, and then the content
    tokens: Answer = ()  # empty without log-probabilities
    finish: str = ""
    usage: tuple[int, int, int] | None = None  # prompt, completion, total
    token_s: float | None = None  # the median time from one streamed token to the next
    reasoning: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # each tool's name and arguments
    texts: tuple[str, ...] = ()  # of each choice
    fields: frozenset[str] = frozenset()  # the paths of the fields that aren't empty, such as `choices.message.content`
    numbers: tuple[tuple[float, ...], ...] = ()  # each embedding or score
    span_s: float = 0  # from the first streamed token to the last

    @property
    def content(self) -> str:
        return self.text[len(self.reasoning) :]

    @property
    def choices(self) -> int:
        return len(self.numbers or self.texts)

    @property
    def calls_in_words(self) -> str:
        return " ".join(f"{name}({''.join(arguments.split())})" for name, arguments in self.calls)

    @property
    def answer(self) -> Answer:
        """The answer's tokens. Without tokens, pieces of the text stand for them."""
        return self.tokens or tuple(map(Token, re.findall(r"\s*\S{1,4}|\s+", self.text)))


@dataclass
class _Choice:
    """One choice of an answer, built up from the pieces of a stream."""

    reasoning: str = ""
    content: str = ""
    finish: str = ""
    tokens: list[Token] = field(default_factory=list)
    calls: dict[int, tuple[str, str]] = field(default_factory=dict)

    def add(self, piece: Mapping[str, Any]) -> int:
        """Add one piece of the choice, and return its number of tokens. Text without logprobs counts as one."""
        message = piece.get("message") or piece.get("delta") or {}
        thought = message.get("reasoning_content") or message.get("reasoning") or ""
        content = piece.get("text") or message.get("content") or ""
        steps = list(_parse_tokens(piece.get("logprobs") or {}))
        self.reasoning += thought
        self.content += content
        self.tokens += steps
        self.finish = piece.get("finish_reason") or self.finish
        for position, call in enumerate(message.get("tool_calls") or ()):
            index = position if call.get("index") is None else call["index"]
            name, arguments = self.calls.get(index, ("", ""))
            more = call.get("function") or {}
            self.calls[index] = more.get("name") or name, arguments + (more.get("arguments") or "")
        return len(steps) or int(bool(thought or content))


def read(route: str, lines: Sequence[tuple[float, bytes]], stream: bool) -> Completion:
    """Read an answer with status 200. `lines` come with the times of their arrival."""
    data = b"".join(line for _, line in lines)
    if route in (COMPLETIONS, CHAT):
        return streamed(lines) if stream else whole(data)
    events = [event for _, event in _events(lines) if event != b"[DONE]"] if stream else [data]
    try:
        return _parse_other_route([json.loads(event) for event in events])
    except _MALFORMED:
        raise Failure(f"The answer can't be read: {shareable_error(data)}") from None


def fields_only(data: bytes) -> Completion:
    """Return only the names of a reply's fields. This is for an error, or an answer that `read` has rejected."""
    try:
        return Completion(fields=frozenset(_fields(json.loads(data))))
    except _MALFORMED:
        return Completion()


def whole(data: bytes) -> Completion:
    """Parse an answer that wasn't streamed."""
    return _join_events([(0, data)])


def streamed(lines: Sequence[tuple[float, bytes]]) -> Completion:
    """Parse a streamed answer. `lines` come with the times of their arrival."""
    events = _events(lines)
    if not events or events[-1][1] != b"[DONE]":
        raise Failure(f"The stream broke off after {len(events)} events, without [DONE].")
    completion = _join_events(events[:-1])
    if not completion.finish:
        raise Failure("The stream ended without a finish_reason.")
    return completion


def _events(lines: Sequence[tuple[float, bytes]]) -> list[tuple[float, bytes]]:
    return [(time, line[5:].strip()) for time, line in lines if line.startswith(b"data:")]


def _join_events(events: Sequence[tuple[float, bytes]]) -> Completion:
    """Join a stream's events, or the one event of a whole answer, into a completion."""
    choices: dict[int, _Choice] = {}
    fields: set[str] = set()
    usage = None
    arrivals = []
    chunks = []
    for time, data in events:
        try:
            event = json.loads(data)
            for position, piece in enumerate(event["choices"]):
                index = int(piece.get("index", position))
                count = choices.setdefault(index, _Choice()).add(piece)
                if count and index == 0:
                    arrivals.append((time, count))
            if counts := event.get("usage"):
                usage = int(counts["prompt_tokens"]), int(counts["completion_tokens"]), int(counts["total_tokens"])
            fields.update(_fields(event))
            chunks.append(event)
        except _MALFORMED:
            raise Failure(f"The server answered without tokens: {shareable_error(data)}") from None
    first = choices[min(choices)] if choices else _Choice()
    if first == _Choice():
        raise Failure(f"The server answered without tokens: {b''.join(data for _, data in events)[:300]!r}")
    pauses = [(now - then) / count for (then, _), (now, count) in zip(arrivals, arrivals[1:])]
    return Completion(
        first.reasoning + first.content,
        tuple(first.tokens),
        first.finish,
        usage,
        statistics.median(pauses) if len(pauses) > 4 else None,
        first.reasoning,
        tuple(first.calls.values()),
        tuple(choice.reasoning + choice.content for _, choice in sorted(choices.items())),
        frozenset(fields | _fields_in_every_chunk(chunks)),
        span_s=arrivals[-1][0] - arrivals[0][0] if arrivals else 0,
    )


def _fields_in_every_chunk(chunks: Sequence[Mapping[str, Any]]) -> set[str]:
    """Return a name such as `every_chunk.id` for each standard field that all chunks of a stream have.

    Clients read these fields from each chunk without checking that they are there.
    """
    pieces = [piece for chunk in chunks for piece in chunk["choices"]]
    names = {f"choices.{key}" for key in ("index", "finish_reason") if all(key in piece for piece in pieces)}
    for key in ("id", "object", "model"):
        if key in chunks[0] and all(chunk.get(key) == chunks[0][key] for chunk in chunks):
            names.add(key)
    return {f"every_chunk.{name}" for name in names} if len(chunks) > 1 else set()


def _parse_other_route(events: Sequence[Any]) -> Completion:
    """Parse the reply of any route but completions and chat, by collecting its texts, token ids and vectors."""
    leaves = [leaf for event in events for leaf in _leaves(event)]
    texts = [value for name, value in leaves if name in _TEXTS and isinstance(value, str)]
    counts = [f"{name} {value}" for name, value in leaves if name in _COUNTS]
    numbers = tuple(_folded_vector(value) for name, value in leaves if name in _NUMBERS)
    got = Completion(numbers=numbers, fields=frozenset(name for event in events for name in _fields(event)))
    if not got.fields:
        raise ValueError
    if sizes := [value for name, value in leaves if name in _PROMPT_SIZES and value]:
        got = replace(got, usage=(int(sizes[0]), 0, int(sizes[0])))
    return got if numbers else replace(got, text="".join(texts) or ", ".join(counts))


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that holds no mapping, with the name of its field."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, key)
    elif isinstance(value, list) and value and isinstance(value[0], (dict, list)):
        for inner in value:
            yield from _leaves(inner, name)
    elif value not in (None, []):
        yield name, value


def _folded_vector(value: Any) -> tuple[float, ...]:
    """Return an embedding or score as at most 64 numbers, to keep the stored record small.

    Each is the sum of every 64th element, with alternating signs, which roughly preserves distances between vectors.
    Raises `Failure` for a number that isn't finite, or a vector of zeros.
    """
    if isinstance(value, str):
        data = base64.b64decode(value, validate=True)
        value = struct.unpack(f"<{len(data) // 4}f", data)
    vector = value if isinstance(value, (list, tuple)) else [value]
    if not all(math.isfinite(number) for number in vector) or (len(vector) > 1 and not any(vector)):
        raise Failure(f"The server answered with numbers that can't be right: {list(vector[:8])}.")
    parts = (vector[start::_FOLDED_LENGTH] for start in range(min(len(vector), _FOLDED_LENGTH)))
    return tuple(round(sum(part[::2]) - sum(part[1::2]), 4) for part in parts)


def _fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the dotted path of each field that holds something."""
    if path[-1:] == ("top_logprobs",):  # --max-logprobs may leave these empty, and a separate row checks them
        return
    goes_deeper = len(path) < _DEEPEST and path[-1:] != ("prompt_logprobs",)  # the keys in there are tokens
    if isinstance(value, dict) and goes_deeper:
        for name, inner in value.items():
            yield from _fields(inner, (*path, name))
    elif isinstance(value, list) and value and isinstance(value[0], dict) and goes_deeper:
        for inner in value:
            yield from _fields(inner, path)
    elif value not in (None, "", [], {}):
        yield ".".join(path)
        if path and path[-1] in _CONSTANTS:
            yield ".".join((*path, *str(value).split()[:1]))


def _parse_tokens(scores: Mapping[str, Any]) -> Iterator[Token]:
    """Yield the tokens in a choice's `logprobs`, in the form of either route."""
    for entry in scores.get("content") or ():  # as chat has them
        yield _parse_token(
            entry["token"], entry["logprob"], {top["token"]: top["logprob"] for top in entry["top_logprobs"]}
        )
    tokens = scores.get("tokens") or ()
    steps = zip(tokens, scores.get("token_logprobs", ()), scores.get("top_logprobs") or tokens)
    for at, (token, logprob, top) in enumerate(steps):
        begins_an_echo = at == 0 and logprob is None and not isinstance(top, dict) and len(tokens) > 1
        if not begins_an_echo:
            yield _parse_token(token, logprob, top if isinstance(top, dict) else {})


def _parse_token(token: str, logprob: float, top: Mapping[str, float]) -> Token:
    """Return one token with its rounded log-probabilities, and fail for numbers that can't be right."""
    # vLLM sends -9999 in place of minus infinity, which a chosen token can't have.
    numbers = [logprob, *top.values()]
    if not all(isinstance(n, (int, float)) and math.isfinite(n) for n in numbers) or not -9999 < logprob <= 1e-3:
        raise Failure(f"The server answered with log-probabilities that can't be right: {numbers}.")
    if not any(numbers):  # speculative decoding computes none, and sends 0.0
        return Token(token)
    return Token(token, round(logprob, 4), {name: round(value, 4) for name, value in top.items() if value > -9999})
