"""Build a comparison's JSON from its requests (`work`) and from the samples of each turn."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from ...module_utils._measuring.samples import Sample
from ...module_utils._measuring.work import CROWD, TimedRequest
from .._reporting.wording import grouped
from .._rollout.state import Json
from . import answers, figures, requirement, sentence
from .figures import Samples

SCHEMA = 1


def build(
    work: Sequence[TimedRequest],
    turns: Sequence[Json],
    tolerance: float,
    required: requirement.Requirement | None = None,
) -> Json:
    """Return the comparison. The running release has the first turn, and every second one from there."""
    samples = [{sample["name"]: Sample(**sample) for sample in turn["samples"]} for turn in turns]
    comparison = {
        "figures": [figure.dump() for figure in figures.figures(work, samples)],
        "answers": answers.compare(work, samples, tolerance),
        "running": _release(turns[0::2]),
        "candidate": _release(turns[1::2]),
        "candidate_ran_out_of_time": any(len(samples[at]) < len(samples[at - 1]) for at in range(1, len(turns), 2)),
        "rounds": len(turns) // 2,
        "clients": max((request.clients for request in work if request.kind == CROWD), default=0),
        "left_out": [
            *_left_out_for_time(work, samples),
            *_left_out_for_safety(work, samples),
            *_logprobs_caveat(samples),
        ],
    }
    unmet = requirement.unmet(required, comparison) if required else []
    return {"schema": SCHEMA, "summary": sentence.summary(comparison), "unmet": unmet, **comparison}


def _release(turns: Sequence[Json]) -> Json:
    """Return what one release showed besides its times."""
    capacities = [turn["kv_tokens"] for turn in turns if turn["kv_tokens"]]
    return {
        **{key: turns[0][key] for key in ("generation", "kernels", "timers")},
        "kv_tokens": statistics.median_low(capacities) if capacities else None,
        "had_other_clients": any(turn["shared"] for turn in turns),
        "start_s": [turn["start_s"] for turn in turns],
        "failed": {sample["name"]: sample["error"] for turn in turns for sample in turn["samples"] if sample["error"]},
    }


def _left_out_for_time(work: Sequence[TimedRequest], turns: Sequence[Samples]) -> Iterator[str]:
    """Yield a sentence on each group of requests that didn't wholly fit into bi100_compare_budget."""
    for group, requests in grouped(work, lambda request: request.group).items():
        missed = [request for request in requests if not all(request.name in turn for turn in turns)]
        if len(missed) == len(requests):
            yield f"bi100_compare_budget left no time for {group}."
        elif missed:
            first = f", the first at {missed[0].name}" if missed[0].body else ""
            yield f"bi100_compare_budget left out {len(missed):,} of {len(requests):,} requests for {group}{first}."


def _left_out_for_safety(work: Sequence[TimedRequest], turns: Sequence[Samples]) -> Iterator[str]:
    """Yield a sentence on each group of requests that got only one token, since a decode could have hung the card."""

    def was_cut_short(request: TimedRequest) -> bool:
        asked = [turn[request.name].asked for turn in turns if request.name in turn]
        return any(0 < tokens < request.tokens for tokens in asked)

    for group in grouped(filter(was_cut_short, work), lambda request: request.group):
        yield f"Past bi100_decode_limit, {group} got no decode, since a release lacks the patch long_decode."


def _logprobs_caveat(turns: Sequence[Samples]) -> Iterator[str]:
    """Yield a sentence if only one release gave log-probabilities, and so had more work."""
    old_has_them = any(sample.answer for sample in turns[0].values())
    new_has_them = any(sample.answer for sample in turns[1].values())
    if old_has_them != new_has_them:
        release = "running release" if old_has_them else "candidate"
        yield f"Only the {release} gave log-probabilities, so only its times include that work."
