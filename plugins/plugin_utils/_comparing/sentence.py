"""Describe a comparison in words. Everything here reads the JSON that `result.build` makes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .._reporting.wording import count
from .._rollout.state import Json
from .figures import Measure
from .intervals import Conclusion

TITLES = {
    Measure.COLD: "first token",
    Measure.WARM: "warm first token",
    Measure.DECODE: "decode",
    Measure.THROUGHPUT: "throughput",
}
OUT_OF_TIME = "the candidate ran out of time for work that the running release had done"
_CHANGED = (Conclusion.SLOWER, Conclusion.FASTER)
_ALWAYS_NAMED = (Measure.COLD, Measure.DECODE)
_MANY_TIMES = 2  # from this ratio up, percentages are hard to read


def summary(comparison: Json) -> str:
    """Return the sentence with which the result opens."""
    parts = [part for measure in Measure for part in _clauses_on_measure(measure, comparison["figures"])]
    parts += [of_answers(comparison["answers"]), of_cache(comparison)]
    if failed := len(comparison["running"]["failed"]):
        parts.insert(0, f"{count(failed, 'request')} failed on the running release")
    if failed := newly_failed(comparison):
        parts.insert(0, f"{count(failed, 'request')} failed on the candidate alone")
    if comparison["candidate_ran_out_of_time"]:
        parts.insert(0, OUT_OF_TIME)
    if had_other_clients(comparison):
        parts.insert(0, "other clients used the server, so its times are in doubt")
    text = "; ".join(filter(None, parts))
    return f"{text[0].upper()}{text[1:]}."


def had_other_clients(comparison: Json) -> bool:
    return any(comparison[release]["had_other_clients"] for release in ("running", "candidate"))


def newly_failed(comparison: Json) -> int:
    """Return how many requests failed on the candidate but not on the running release."""
    return len(comparison["candidate"]["failed"].keys() - comparison["running"]["failed"].keys())


def _clauses_on_measure(measure: Measure, figures: list[Json]) -> Iterator[str]:
    """Yield the summary's clauses on one measure.

    If the lengths disagree with the figure for all requests, name the lengths that slowed down and sped up the most.
    Otherwise give the figure for all requests, if it has changed or the measure is always named.
    """
    own = [figure for figure in figures if figure["measure"] == measure]
    if not own:
        if measure in _ALWAYS_NAMED:
            yield f"{TITLES[measure]} not measured"
        return
    overall, *by_length = own
    changed = [figure for figure in by_length if figure["verdict"] in _CHANGED]
    if changed and not all(_agrees(figure, overall) for figure in by_length):
        for verdict in _CHANGED:
            if alike := [figure for figure in changed if figure["verdict"] == verdict]:
                yield of_figure(max(alike, key=lambda figure: abs(math.log(figure["ratio"]))))
    elif overall["verdict"] in _CHANGED or measure in _ALWAYS_NAMED:
        yield of_figure(overall)


def _agrees(figure: Json, overall: Json) -> bool:
    """Return whether the figure for all requests shows a change, and this length's figure is consistent with it."""
    if overall["verdict"] not in _CHANGED:
        return False
    low, high = figure["interval"] or (0, math.inf)
    contradicts = figure["verdict"] not in (overall["verdict"], Conclusion.TOO_NOISY)
    return not contradicts and low <= overall["ratio"] <= high


def of_figure(figure: Json) -> str:
    """Return a clause with the figure's measure, its change and its prompt length."""
    length = f" at {figure['length']:,} tokens" if figure["length"] else ""
    return f"{TITLES[figure['measure']]} {change(figure)}{length}"


def change(figure: Json) -> str:
    """Return how the figure has changed, as in "18% sooner (15 to 21)"."""
    ratio = figure["ratio"]
    bounds = figure["interval"]
    if figure["verdict"] == Conclusion.UNCHANGED:
        return f"unchanged (within {max(1, math.ceil(100 * max(abs(bound - 1) for bound in bounds)))}%)"
    if figure["verdict"] == Conclusion.TOO_NOISY:
        span = f"{bounds[0] - 1:+.0%} to {bounds[1] - 1:+.0%}" if bounds else count(figure["requests"], "request")
        return f"too noisy to tell ({span})"
    is_a_speed = Measure(figure["measure"]).is_a_speed
    if ratio >= _MANY_TIMES:
        digits = 0 if ratio >= 10 else 1
        times, low, high = (f"{number:.{digits}f}" for number in (ratio, *bounds))
        return f"{times} times as {'fast' if is_a_speed else 'late'} ({low} to {high})"
    words = {Conclusion.FASTER: "sooner", Conclusion.SLOWER: "later"}
    word = figure["verdict"] if is_a_speed else words[figure["verdict"]]
    least, most = sorted(100 * abs(bound - 1) for bound in bounds)
    digits = 0 if abs(ratio - 1) >= 0.095 else 1
    return f"{100 * abs(ratio - 1):.{digits}f}% {word} ({least:.{digits}f} to {most:.{digits}f})"


def of_answers(answers: Json) -> str:
    """Return how many answers differ, and how."""
    differing = answers["differing"]
    compared = answers["compared"]
    if not compared:
        return "no answers could be compared"
    if not differing:
        return f"all {compared:,} answers are the same" if compared > 1 else "the one answer is the same"
    ties = len([answer for answer in differing if answer["near_tie"]])
    not_repeatable = len([answer for answer in differing if answer["running_differs_from_itself"]])
    how_many = {0: "none", len(differing): "all"}.get(ties, str(ties))
    text = f"{len(differing):,} of {count(compared, 'answer')} {'differs' if len(differing) == 1 else 'differ'}"
    text += f", {how_many} at near-ties"
    return f"{text}, {not_repeatable:,} also between two runs of the running release" if not_repeatable else text


def of_cache(comparison: Json) -> str:
    """Return how the KV cache has changed, or nothing if a server doesn't publish its size."""
    old = comparison["running"]["kv_tokens"]
    new = comparison["candidate"]["kv_tokens"]
    if not (old and new):
        return ""
    if abs(new / old - 1) < 0.0005:
        return "KV cache unchanged"
    return f"KV cache {abs(new / old - 1):.1%} {'larger' if new > old else 'smaller'}"


def of_difference(answer: Json) -> str:
    """Describe where and how one answer differs between the releases."""
    if answer["token"] is None:
        text = "has another text, from no known token"
    elif answer["gap"] is None:
        text = f"parts at token {answer['token']:,}, which the other release didn't think likely"
    else:
        kind = "a near-tie" if answer["near_tie"] else "no near-tie"
        text = f"parts at token {answer['token']:,}, {answer['gap']:.2g} apart in log-probability: {kind}"
    itself = "differs from itself too" if answer["running_differs_from_itself"] else "repeats its own answer"
    return f"{text}; the running release {itself}"
