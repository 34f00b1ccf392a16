"""An answer as tokens with their log-probabilities, and how far apart two are."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence, Tuple

_LIKELIEST = 4


@dataclass(frozen=True)
class Token:
    """One token. `logprob` is None where the server gave none that means anything."""

    token: str
    logprob: float | None = None
    top: Mapping[str, float] = field(default_factory=dict)  # the likeliest tokens

    @property
    def readable(self) -> bool:
        """Whether its text identifies it.

        Special tokens and parts of a character have no text that tells one from another.
        """
        return bool(self.token) and "\ufffd" not in self.token


Answer = Tuple[Token, ...]


def load(stored: Sequence[Mapping[str, Any]]) -> Answer:
    return tuple(Token(step["token"], step["logprob"], step["top"]) for step in stored)


def dump(answer: Answer) -> list[dict[str, Any]]:
    return [{"token": step.token, "logprob": step.logprob, "top": dict(step.top)} for step in answer]


@dataclass(frozen=True)
class Comparison:
    """Two answers, up to the token at which they part. Near a tie, rounding alone can change a greedy token."""

    gaps: tuple[float, ...] = ()  # in log-probability, for each token that has one
    agreed: int = 0  # tokens
    blind: bool = False  # they part, and nothing says whether that was a tie

    @property
    def distance(self) -> float:
        """The mean gap. One token alone counts as half of its gap, and among many as a third."""
        return max(sum(self.gaps) / max(len(self.gaps), 2), max(self.gaps, default=0) / 3)


def compare(first: Answer, second: Answer) -> Comparison:
    """Return how far apart two answers are, up to the token at which they part."""
    gaps: list[float] = []
    for at, (one, two) in enumerate(zip(first, second)):
        readable = one.readable and two.readable
        has_logprobs = len(one.top) > 1 or len(two.top) > 1
        parted = readable and one.token != two.token
        if parted and not has_logprobs:
            return Comparison(tuple(gaps), at, blind=True)
        if parted:
            gaps.append(max(_spread(one, two), _gap(one, two), _gap(two, one)))
        elif one.logprob is not None and two.logprob is not None:
            gaps.append(max(_spread(one, two), abs(one.logprob - two.logprob)))
        if parted or not readable:
            return Comparison(tuple(gaps), at)
    return Comparison(tuple(gaps), min(len(first), len(second)))


def _gap(chosen: Token, other: Token) -> float:
    """Return a lower bound on how differently the other answer scored this token."""
    if len(other.top) < 2:
        return 0
    return _apart(chosen.token, max(other.top.values()) if chosen.logprob is None else chosen.logprob, other)


def _apart(token: str, logprob: float, other: Token) -> float:
    """Return how far `logprob` is, at least, from what `other` gave this token.

    A token that isn't listed is less likely than those that are. The token that stands in the text tells nothing of
    that: it is listed however unlikely it was, as in an echoed prompt.
    """
    if token in other.top:
        return abs(logprob - other.top[token])
    likeliest = [score for name, score in other.top.items() if name != other.token]
    return logprob - min([logprob, *likeliest])


def _spread(one: Token, two: Token) -> float:
    """Return the mean gap of the likeliest few tokens. Where a model is sure, only the runners-up show a fault."""
    gaps = [
        _apart(token, logprob, other)
        for step, other in ((one, two), (two, one))
        for token, logprob in sorted(step.top.items(), key=lambda item: -item[1])[:_LIKELIEST]
        if other.top and Token(token).readable
    ]
    return sum(gaps) / len(gaps) if gaps else 0


def compare_text(answer: Answer, text: str) -> Comparison:
    """Compare an answer with a text that has no tokens. They may part only at a token that was nearly as likely."""
    whole = "".join(step.token for step in answer)
    if text == whole:
        return Comparison((), len(answer))
    shared = next((at for at, (one, two) in enumerate(zip(whole, text)) if one != two), min(len(whole), len(text)))
    offset = 0
    gaps = [float("inf")]
    for at, step in enumerate(answer):
        if offset > shared:
            break
        if offset + len(step.token) > shared and (len(step.top) < 2 or not step.readable):
            return Comparison((), at, blind=True)
        rivals = (token for token in step.top if token not in ("", step.token) and text.startswith(token, offset))
        gaps += [max(step.top.values()) - step.top[token] for token in rivals]
        offset += len(step.token)
    return Comparison((min(gaps),))
