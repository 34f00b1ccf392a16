"""Read `bi100_compare_require`, and find which of its demands a comparison doesn't show to be met."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from ...module_utils._base.errors import Refusal
from .._reporting import wording
from .._rollout.state import Json
from . import sentence
from .figures import Measure
from .intervals import WIDEST_MARGIN, Conclusion

_MEASURES = {
    "first_token": (Measure.COLD, Measure.WARM),
    "decode": (Measure.DECODE,),
    "throughput": (Measure.THROUGHPUT,),
}
_KEYS = (*_MEASURES, "kv_cache", "answers")
_ANSWERS = ("same", "near_ties")
_EXAMPLE = "{first_token: 1.05, decode: 1.05, answers: same}"


@dataclass(frozen=True)
class Requirement:
    """The demands on a candidate."""

    factors: dict[str, float] = field(default_factory=dict)  # by key, how many times worse the candidate may be
    answers: str = ""  # "same", "near_ties", or "" for no demand


def read(given: object) -> Requirement | None:
    """Parse the setting, or refuse it. A string is read as YAML, since `-e name=value` gives one."""
    if given is None:
        return None
    try:
        given = yaml.safe_load(given) if isinstance(given, str) else given
    except (yaml.YAMLError, RecursionError):
        given = None
    if not (isinstance(given, dict) and given):
        raise Refusal(
            f"bi100_compare_require must be a mapping. Give it as -e '{{bi100_compare_require: {_EXAMPLE}}}'."
        )
    for key in map(str, given):
        if key not in _KEYS:
            nearest = difflib.get_close_matches(key.lower(), _KEYS, 1, 0)[0]
            raise Refusal(f"bi100_compare_require has an unknown key `{key}`. The nearest is {nearest}.")
    answers = str(given.get("answers", "")).lower()
    if "answers" in given and answers not in _ANSWERS:
        raise Refusal(f"bi100_compare_require: `answers` must be {' or '.join(_ANSWERS)}.")
    return Requirement({key: _factor(key, value) for key, value in given.items() if key != "answers"}, answers)


def _factor(key: str, value: object) -> float:
    """Return a demand's value as a positive number, or refuse it."""
    try:
        factor = float(str(value))
    except ValueError:
        factor = math.nan
    if not 0 < factor < math.inf:
        raise Refusal(f"bi100_compare_require: `{key}` must be a factor, such as 1.05 for at most 5% worse.")
    return factor


def unmet(required: Requirement, comparison: Json) -> list[str]:
    """Return a sentence on each demand that the comparison doesn't show to be met."""
    reasons = []
    for key, factor in required.factors.items():
        misses = (
            _cache_misses(comparison, factor)
            if key == "kv_cache"
            else _speed_misses(comparison, _MEASURES[key], factor)
        )
        reasons += [f"{key} allows {factor:g}: {miss}." for miss in misses]
    if required.answers:
        reasons += [
            f"answers must be {required.answers}: {miss}." for miss in _answer_misses(comparison, required.answers)
        ]
    if newly_failed := sentence.newly_failed(comparison):
        reasons.append(f"{wording.count(newly_failed, 'request')} failed on the candidate alone.")
    if comparison["candidate_ran_out_of_time"]:
        reasons.append(wording.sentence(sentence.OUT_OF_TIME))
    return reasons


def _speed_misses(comparison: Json, measures: tuple[Measure, ...], factor: float) -> Iterator[str]:
    """Yield the reasons why a demand on speed isn't met.

    The whole interval for all requests must be within the factor, and no single prompt length may be slower by more.
    """
    figures = [figure for figure in comparison["figures"] if figure["measure"] in measures]
    if not figures:
        yield "it wasn't measured"
    if sentence.had_other_clients(comparison):
        yield "other clients used the server meanwhile"
    slower = [figure for figure in figures if figure["verdict"] == Conclusion.SLOWER and _slowness(figure) > factor]
    if slower:
        yield sentence.of_figure(max(slower, key=_slowness))
        return
    for figure in figures:
        if _may_miss(figure, factor):
            yield f"{sentence.of_figure(figure)}, which doesn't show that"


def _may_miss(figure: Json, factor: float) -> bool:
    """Return whether a figure that wasn't found slower than the factor may still miss it.

    The figure for all requests is judged by its interval. It is a trimmed mean, and so can hide one length that is far
    slower. So the figure for each length is judged too, by its ratio alone.
    """
    if figure["length"]:
        return _slowness(figure) > max(factor, 1 + WIDEST_MARGIN)
    bounds = [_slowness({**figure, "ratio": bound}) for bound in figure["interval"] or ()]
    return max(bounds, default=math.inf) > factor


def _slowness(figure: Json) -> float:
    """Return the candidate's time over the running release's."""
    return float(1 / figure["ratio"] if Measure(figure["measure"]).is_a_speed else figure["ratio"])


def _cache_misses(comparison: Json, factor: float) -> Iterator[str]:
    """Yield the reason why the demand on the KV cache isn't met, if it isn't."""
    old = comparison["running"]["kv_tokens"]
    new = comparison["candidate"]["kv_tokens"]
    if not (old and new):
        yield "the server doesn't publish its capacity"
    elif old / new > factor:
        yield sentence.of_cache(comparison)


def _answer_misses(comparison: Json, demand: str) -> Iterator[str]:
    """Yield the reason why the demand on answers isn't met, if it isn't."""
    answers = comparison["answers"]
    wrong = [answer for answer in answers["differing"] if demand == "same" or not answer["near_tie"]]
    if wrong or not answers["compared"]:
        yield sentence.of_answers(answers)
