"""Judge whether pairs of answers agree, allowing for the rounding by which correct kernels differ.

At a near-tie, two tokens are so nearly equally likely that rounding alone decides which is chosen.
"""

from __future__ import annotations

import math
from typing import Iterable, Sequence

from . import answers
from .answers import Comparison
from .records import Difference, GateSettings, Inconclusive, Outcome, Passed, Reply, failed
from .replies import Completion

_FINE_PRECISIONS = ("float32", "float16")
_TIE_RATE = 0.03  # the share of tokens at which correct kernels may choose differently
_SIGNIFICANCE = 1e-3  # answers fail if near-ties explain their divergences with a lower probability than this
_VECTOR_SCALE = 2.5  # so the default tolerance lets an embedding move by a tenth of its length


def tolerance(settings: GateSettings, *precisions: str) -> float:
    """Return the log-probability tolerance. It is doubled if the precisions differ, or are coarser than float16."""
    fine = len(set(precisions)) == 1 and precisions[0] in _FINE_PRECISIONS
    return settings.logprob_tolerance * (1 if fine else 2)


def with_their_references(replies: Iterable[Reply]) -> list[tuple[str, Comparison]]:
    """Compare each reply that has a reference (`against`) with it. Return each prompt's description and result."""
    return [
        (reply.about, with_reference(reply.got, reply.against, reply.request["max_tokens"]))
        for reply in replies
        if reply.against
    ]


def with_reference(got: Completion, reference: Completion, count: int) -> Comparison:
    """Compare an answer with the first `count` tokens of a reference answer.

    Tokens are compared where both have them, and otherwise texts. If the tokens agree, the answer's text must also be
    the one that they spell, provided that this holds for the reference.
    """
    tokens = reference.tokens[:count]
    tokens_spell_the_text = bool(tokens) and "".join(step.token for step in reference.tokens) == reference.text
    if got.tokens and tokens:
        by_token = answers.compare(tokens, got.tokens)
        if by_token.agreed < len(tokens) or not tokens_spell_the_text:
            return by_token
        return Comparison(by_token.gaps + answers.compare_text(tokens, got.text).gaps, by_token.agreed)
    if tokens_spell_the_text:
        return answers.compare_text(tokens, got.text)
    if reference.text.startswith(got.text):
        return Comparison(gaps=(), agreed=len(got.answer))
    # Keep only the texts, so that `answer` cuts both into pieces in the same way.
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
    """Judge whether pairs of answers agree within `limit`. Each pair is a prompt's description and its comparison.

    Without log-probabilities, a single divergence may be a near-tie, so those fail only if there are too many.

    `what` names the two sides, as in "streamed and whole". `advice` is appended to a failure's message, and `of_answer`
    marks the failure as one that `bi100_accept_answers` accepts.
    """
    about, worst = max(pairs, key=lambda pair: pair[1].distance)
    if worst.distance > limit:
        apart = f"{worst.distance:.3g} apart in log-probability" if worst.distance < math.inf else "with other text"
        words = (
            f"{_capital(about)} gave two answers, {what}, {apart}. bi100_logprob_tolerance allows {limit:g}.{advice}"
        )
        over_the_limit = [name for name, comparison in pairs if comparison.distance > limit]
        return failed(
            [Difference(name="", words=words, key=f"{name} differs", of_answer=of_answer) for name in over_the_limit]
        )
    agreed = sum(comparison.agreed for _, comparison in pairs)
    parted = sum(comparison.blind for _, comparison in pairs)
    if _chance_of_ties(parted, parted + agreed) < _SIGNIFICANCE:
        words = (
            f"{parted} of {len(pairs)} answers differ, {what}, after {agreed} tokens in all, "
            f"which near-ties don't explain.{advice}"
        )
        return failed(
            [
                Difference(name="", words=words, key=f"{name} differs", of_answer=of_answer)
                for name, comparison in pairs
                if comparison.blind
            ]
        )
    if not agreed and not any(comparison.gaps for _, comparison in pairs):
        return Inconclusive(f"{_capital(what)}, the answers have no token that could be compared.")
    if any(comparison.gaps for _, comparison in pairs):
        return Passed(f"{_capital(what)}, answers are within {worst.distance:.2g} in log-probability.")
    return Passed(f"{_capital(what)}, {agreed} tokens agree. There were no log-probabilities to compare.")


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _chance_of_ties(ties: int, tokens: int) -> float:
    """Return the binomial probability of at least this many near-ties among this many tokens."""
    return 1 - sum(
        math.comb(tokens, count) * _TIE_RATE**count * (1 - _TIE_RATE) ** (tokens - count) for count in range(ties)
    )
