"""Whether pairs of answers agree, as far as rounding lets correct kernels agree."""

from __future__ import annotations

import math
from typing import Iterable, Sequence

from . import answers
from .answers import Comparison
from .records import Difference, GateSettings, Inconclusive, Outcome, Passed, Reply, failed
from .replies import Completion

_FINE = ("float32", "float16")
_TIES = 0.03  # the share of tokens at which correct kernels may part
_CHANCE = 1e-3
_VECTOR_SCALE = 2.5  # so the default tolerance lets an embedding move by a tenth of its length


def tolerance(settings: GateSettings, *precisions: str) -> float:
    """Return the tolerance, doubled where the numbers are coarser than float16 or two precisions meet."""
    fine = len(set(precisions)) == 1 and precisions[0] in _FINE
    return settings.logprob_tolerance * (1 if fine else 2)


def with_their_references(replies: Iterable[Reply]) -> list[tuple[str, Comparison]]:
    return [
        (reply.about, with_reference(reply.got, reply.against, reply.request["max_tokens"]))
        for reply in replies
        if reply.against
    ]


def with_reference(got: Completion, reference: Completion, count: int) -> Comparison:
    """Compare an answer with the first `count` tokens of another."""
    tokens = reference.tokens[:count]
    spelt = bool(tokens) and "".join(step.token for step in reference.tokens) == reference.text
    if got.tokens and tokens:
        by_token = answers.compare(tokens, got.tokens)
        if by_token.agreed < len(tokens) or not spelt:
            return by_token
        return Comparison(by_token.gaps + answers.compare_text(tokens, got.text).gaps, by_token.agreed)
    if spelt:
        return answers.compare_text(tokens, got.text)
    if reference.text.startswith(got.text):
        return Comparison((), len(got.answer))
    return answers.compare(*(type(got)(completion.text).answer for completion in (reference, got)))


def vectors_apart(old: Sequence[Sequence[float]], new: Sequence[Sequence[float]]) -> float:
    """Return the largest distance between two lists of embeddings or scores, on the scale of the tolerance."""
    if list(map(len, old)) != list(map(len, new)):
        return math.inf
    distances = [math.dist(one, two) / max(math.hypot(*one), 1) for one, two in zip(old, new)]
    return _VECTOR_SCALE * max(distances, default=0)


def judge(
    pairs: Sequence[tuple[str, Comparison]], limit: float, what: str, advice: str = "", of_answer: bool = False
) -> Outcome:
    """Judge whether pairs of answers agree within `limit`. `what` names the sides, as in "streamed and whole"."""
    about, worst = max(pairs, key=lambda pair: pair[1].distance)
    if worst.distance > limit:
        apart = f"{worst.distance:.3g} apart in log-probability" if worst.distance < math.inf else "with other text"
        words = (
            f"{_capital(about)} gave two answers, {what}, {apart}. bi100_logprob_tolerance allows {limit:g}.{advice}"
        )
        apart_too = [name for name, comparison in pairs if comparison.distance > limit]
        return failed([Difference("", words, f"{name} differs", of_answer) for name in apart_too])
    agreed = sum(comparison.agreed for _, comparison in pairs)
    parted = sum(comparison.blind for _, comparison in pairs)
    if _at_least(parted, parted + agreed) < _CHANCE:
        words = (
            f"{parted} of {len(pairs)} answers differ, {what}, after {agreed} tokens in all, "
            f"which near-ties don't explain.{advice}"
        )
        return failed(
            [Difference("", words, f"{name} differs", of_answer) for name, comparison in pairs if comparison.blind]
        )
    if not agreed and not any(comparison.gaps for _, comparison in pairs):
        return Inconclusive(f"{_capital(what)}, the answers have no token that could be compared.")
    if any(comparison.gaps for _, comparison in pairs):
        return Passed(f"{_capital(what)}, answers are within {worst.distance:.2g} in log-probability.")
    return Passed(f"{_capital(what)}, {agreed} tokens agree. There were no log-probabilities to compare.")


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _at_least(ties: int, tokens: int) -> float:
    return 1 - sum(math.comb(tokens, count) * _TIES**count * (1 - _TIES) ** (tokens - count) for count in range(ties))
