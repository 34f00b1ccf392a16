"""An answer as tokens with their log-probabilities, and how far apart two are."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence, Tuple

_LIKELIEST = 4  # how many of the top tokens are compared at each position


@dataclass(frozen=True)
class Token:
    """One token. `logprob` is None where the server gave none that means anything."""

    token: str
    logprob: float | None = None
    top: Mapping[str, float] = field(default_factory=dict)  # the log-probabilities of the likeliest tokens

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
    """How two answers compare, up to the first token at which they differ.

    Where two tokens are almost equally likely, rounding alone can change which one a greedy decode chooses. So answers
    are judged by their log-probabilities, and not by having equal tokens.
    """

    gaps: tuple[float, ...] = ()  # the difference in log-probability at each position that has one
    agreed: int = 0  # how many leading tokens are the same
    blind: bool = False  # they differ at a token, and no log-probabilities show whether that was a near-tie

    @property
    def distance(self) -> float:
        """The mean gap, or a third of the largest gap if that is more. A single gap counts half."""
        return max(sum(self.gaps) / max(len(self.gaps), 2), max(self.gaps, default=0) / 3)


def compare(first: Answer, second: Answer) -> Comparison:
    """Compare two answers, up to the first token that differs or that can't be identified by its text."""
    gaps: list[float] = []
    for at, (one, two) in enumerate(zip(first, second)):
        readable = one.readable and two.readable
        has_logprobs = len(one.top) > 1 or len(two.top) > 1
        parted = readable and one.token != two.token
        if parted and not has_logprobs:
            return Comparison(tuple(gaps), at, blind=True)
        if parted:
            gaps.append(max(_top_tokens_gap(one, two), _chosen_token_gap(one, two), _chosen_token_gap(two, one)))
        elif one.logprob is not None and two.logprob is not None:
            gaps.append(max(_top_tokens_gap(one, two), abs(one.logprob - two.logprob)))
        if parted or not readable:
            return Comparison(tuple(gaps), at)
    return Comparison(tuple(gaps), min(len(first), len(second)))


def _chosen_token_gap(chosen: Token, other: Token) -> float:
    """Return a lower bound on how differently the two answers scored the token `chosen`, or 0 if that is unknown."""
    if len(other.top) < 2:
        return 0
    return _least_difference(chosen.token, max(other.top.values()) if chosen.logprob is None else chosen.logprob, other)


def _least_difference(token: str, logprob: float, other: Token) -> float:
    """Return a lower bound on the difference between `logprob` and the score that `token` has in `other.top`.

    If `token` is listed there, the difference is exact. If not, its score is at most the lowest listed one.
    `other.token` is left out of that minimum, because a server lists it even when it isn't among the likeliest, as in
    an echoed prompt.
    """
    if token in other.top:
        return abs(logprob - other.top[token])
    likeliest = [score for name, score in other.top.items() if name != other.token]
    return logprob - min([logprob, *likeliest])


def _top_tokens_gap(one: Token, two: Token) -> float:
    """Return the mean difference in log-probability over the likeliest few tokens at one position.

    Where a model is sure of its first choice, a faulty kernel shows only in the scores of the runners-up.
    """
    gaps = [
        _least_difference(token, logprob, other)
        for step, other in ((one, two), (two, one))
        for token, logprob in sorted(step.top.items(), key=lambda item: -item[1])[:_LIKELIEST]
        if other.top and Token(token).readable
    ]
    return sum(gaps) / len(gaps) if gaps else 0


def compare_text(answer: Answer, text: str) -> Comparison:
    """Compare an answer with a text that came without tokens.

    Where the text differs, look among the answer's likeliest tokens for one that would have produced the text. The gap
    is how much less likely the best such token was than the likeliest, and infinite if there is none.
    """
    whole = "".join(step.token for step in answer)
    if text == whole:
        return Comparison(gaps=(), agreed=len(answer))
    common_length = next(
        (at for at, (one, two) in enumerate(zip(whole, text)) if one != two), min(len(whole), len(text))
    )
    offset = 0
    gaps = [float("inf")]
    for at, step in enumerate(answer):
        if offset > common_length:
            break
        if offset + len(step.token) > common_length and (len(step.top) < 2 or not step.readable):
            return Comparison(gaps=(), agreed=at, blind=True)
        rivals = (token for token in step.top if token not in ("", step.token) and text.startswith(token, offset))
        gaps += [max(step.top.values()) - step.top[token] for token in rivals]
        offset += len(step.token)
    return Comparison((min(gaps),))
