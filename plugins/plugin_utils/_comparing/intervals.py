"""Estimate how much longer the candidate takes than the running release, with a confidence interval.

The releases take turns, with the running one first and last. Each of the candidate's times is compared with the same
request's times in the turns before and after it, so a steady drift in the machine's speed cancels. All sums are over
logarithms.

Besides the noise of single requests, the interval allows for three things. Drift is how much a release's times change
between its own turns. Wander is how much the drift varies within a turn. Starvation is time spent waiting for a CPU.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

CONFIDENCE = 0.99
SMALLEST_CHANGE = 0.01  # a smaller change is never called faster or slower
WIDEST_MARGIN = 0.05  # a figure is called unchanged only if its whole interval is within this
_FEWEST = 4  # requests that are needed to estimate their own spread
_TRIMMED = 0.2  # the share of requests dropped at each end, so that one stall doesn't move the mean
_PARTS = 8  # the most parts into which a turn is cut to measure the wander
_SLIGHT_WAIT = 0.1  # differences in waiting below this say little about what a wait costs
# Chosen so that fewer than one in twenty comparisons of a release with itself claims a change, in simulated drifts.
_DRIFT_WEIGHT = 1
_WANDER_WEIGHT = 5


class Conclusion(StrEnum):
    """What an interval shows about the candidate."""

    FASTER = "faster"
    SLOWER = "slower"
    UNCHANGED = "unchanged"
    TOO_NOISY = "too_noisy"


@dataclass(frozen=True)
class Timed:
    """One request's times, one for each turn."""

    seconds: Sequence[float]
    starved: Sequence[float]  # the share of each time for which the server waited for a CPU


@dataclass(frozen=True)
class Spread:
    """The standard deviation of one request's log ratio, and the degrees of freedom of that estimate."""

    deviation: float
    freedom: int


@dataclass(frozen=True)
class Interval:
    """The candidate's time divided by the running release's, and its bounds. Without a `spread`, it has none."""

    ratio: float
    width: float = math.inf  # to each side, as a logarithm
    spread: Spread | None = None

    @property
    def low(self) -> float:
        return self.ratio * math.exp(-self.width)

    @property
    def high(self) -> float:
        return self.ratio * math.exp(self.width)

    @property
    def verdict(self) -> Conclusion:
        if self.low > 1 + SMALLEST_CHANGE / 2 and self.ratio > 1 + SMALLEST_CHANGE:
            return Conclusion.SLOWER
        if self.high < 1 - SMALLEST_CHANGE / 2 and self.ratio < 1 - SMALLEST_CHANGE:
            return Conclusion.FASTER
        if self.low >= 1 - WIDEST_MARGIN and self.high <= 1 + WIDEST_MARGIN:
            return Conclusion.UNCHANGED
        return Conclusion.TOO_NOISY


def interval(requests: Sequence[Timed], wander: float, of_shorter: Spread | None = None) -> Interval:
    """Return the interval for these requests.

    With too few requests to estimate their spread, `of_shorter` is used, the spread of the next shorter prompts. That
    errs on the safe side, since short requests vary more.
    """
    changes = [_candidate_excess([math.log(seconds) for seconds in request.seconds]) for request in requests]
    ratio = math.exp(_trimmed_mean(changes))
    spread = _spread(changes, of_shorter)
    if not spread:
        return Interval(ratio)
    noise = _student(spread.freedom) * spread.deviation / math.sqrt(len(changes))
    rounds = len(requests[0].seconds) // 2
    drift = math.hypot(_DRIFT_WEIGHT * _drift(requests), _WANDER_WEIGHT * wander) / math.sqrt(rounds)
    return Interval(ratio, math.hypot(noise, drift) + _starvation(requests), spread)


def _starvation(requests: Sequence[Timed]) -> float:
    """Return how much of the change may be due to one release having waited more for a CPU.

    A card keeps working while its server waits, so only part of a wait adds to the time. That part is estimated by
    regressing the change in time on the change in waiting, between turns of the same release.
    """
    waits = [[-math.log1p(-min(share, 0.9)) for share in request.starved] for request in requests]
    squares = _SLIGHT_WAIT**2
    products = squares  # start at a slope of 1, which stays if those turns waited equally
    for request, waited in zip(requests, waits, strict=True):
        for at in range(2, len(waited)):
            extra_wait = waited[at] - waited[at - 2]
            products += extra_wait * math.log(request.seconds[at] / request.seconds[at - 2])
            squares += extra_wait**2
    slope = min(max(products / squares, 0), 1)
    return slope * abs(_trimmed_mean([_candidate_excess(waited) for waited in waits]))


def _candidate_excess(turns: Sequence[float]) -> float:
    """Return the mean amount by which each of the candidate's turns exceeds the average of its two neighbours."""
    return statistics.fmean(turns[at] - (turns[at - 1] + turns[at + 1]) / 2 for at in range(1, len(turns), 2))


def _changes_between_turns(requests: Sequence[Timed]) -> list[list[float]]:
    """For each turn from the third, return each request's log ratio to its time in that release's previous turn."""
    turns = range(2, len(requests[0].seconds))
    return [[math.log(request.seconds[at] / request.seconds[at - 2]) for request in requests] for at in turns]


def _drift(requests: Sequence[Timed]) -> float:
    """Return the root mean square of the shift that all times share, from one turn of a release to its next."""
    return math.sqrt(statistics.fmean(_trimmed_mean(changes) ** 2 for changes in _changes_between_turns(requests)))


def wandering(requests: Sequence[Timed]) -> float:
    """Return how much the drift varies between the parts of a turn. `requests` must be in the order of sending.

    A machine whose speed goes up and down may be back where it was by the last turn, and so show no drift at all.
    """
    if len(requests) < 2:
        return 0
    return math.sqrt(max(statistics.fmean(map(_variance_over_time, _changes_between_turns(requests))), 0))


def _variance_over_time(changes: Sequence[float]) -> float:
    """Cut the changes into consecutive parts, and return the variance of their means beyond what noise explains."""
    count = min(_PARTS, len(changes) // _FEWEST) if len(changes) >= 2 * _FEWEST else len(changes)
    ends = [len(changes) * part // count for part in range(count + 1)]
    parts = [changes[start:end] for start, end in itertools.pairwise(ends)]
    noise = [spread.deviation**2 / len(part) if (spread := _spread(part, of_shorter=None)) else 0 for part in parts]
    return statistics.variance(map(_trimmed_mean, parts)) - statistics.fmean(noise)


def _trimmed_mean(values: Sequence[float]) -> float:
    dropped_per_end = int(_TRIMMED * len(values))
    return statistics.fmean(sorted(values)[dropped_per_end : len(values) - dropped_per_end])


def _spread(changes: Sequence[float], of_shorter: Spread | None) -> Spread | None:
    """Return the spread that goes with a trimmed mean, from the winsorized standard deviation.

    With fewer than `_FEWEST` changes, return at least the spread `of_shorter`, or None if there is none.
    """
    if len(changes) < _FEWEST:
        own = statistics.stdev(changes) if len(changes) > 1 else 0
        if of_shorter is None:
            return None
        return Spread(max(own, of_shorter.deviation), of_shorter.freedom)
    ordered = sorted(changes)
    dropped_per_end = int(_TRIMMED * len(changes))
    kept = len(changes) - 2 * dropped_per_end
    clamped = [min(max(change, ordered[dropped_per_end]), ordered[-1 - dropped_per_end]) for change in changes]
    return Spread(statistics.stdev(clamped) * len(changes) / kept, max(kept - 1, _FEWEST - 1))


def _student(freedom: int) -> float:
    """Return the quantile of Student's t for `CONFIDENCE`, by an approximation that is within 2% from 3 degrees up."""
    normal = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    return math.sqrt(freedom * math.expm1(normal**2 * (freedom - 1.5) / (freedom - 1) ** 2))
