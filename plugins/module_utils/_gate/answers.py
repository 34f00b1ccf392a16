"""Completions as smoke sees them, and how far apart two are."""

from __future__ import annotations

import math
from typing import Any, Dict, List, Sequence

from .._base.errors import Failure

Answer = List[Dict[str, Any]]  # for each token: its text, its log-probability, and the likeliest tokens with theirs


def parse(completion: Any) -> Answer:
    try:
        scores = completion["choices"][0]["logprobs"]
        steps = zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"])
        answer = [{"token": token, "logprob": logprob, "top": dict(top)} for token, logprob, top in steps]
    except (KeyError, IndexError, TypeError):
        answer = []
    if not answer:
        raise Failure(f"The server answered without tokens: {str(completion)[:300]}")
    for step in answer:
        # vLLM sends -9999 in place of minus infinity, which the likeliest token can't have.
        numbers = [step["logprob"], *step["top"].values()]
        if not all(isinstance(n, (int, float)) and math.isfinite(n) for n in numbers) or not -9999 < numbers[0] <= 1e-3:
            raise Failure(f"The server answered with log-probabilities that can't be right: {numbers}.")
    return answer


def distance(first: Sequence[dict[str, Any]], second: Sequence[dict[str, Any]]) -> float:
    """The largest difference in a chosen token's log-probability, up to the token at which the answers part.

    Near a tie, rounding alone can change a greedy token, so different tokens are no fault in themselves.
    """
    worst = 0.0
    for one, two in zip(first, second):
        if one["token"] == two["token"]:
            worst = max(worst, abs(one["logprob"] - two["logprob"]))
            continue
        for chosen, other in ((one, two), (two, one)):
            at_most = min(other["top"].values(), default=other["logprob"])
            worst = max(worst, abs(chosen["logprob"] - other["top"].get(chosen["token"], at_most)))
        break
    return worst
