"""How much longer the candidate takes than the running release, and how sure that is.

The releases take turns, with the running one first and last. Each time of the candidate's is set against the same
request's times in the turns before and after it, so a steady drift cancels. All sums are over logarithms.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

CONFIDENCE = 0.99
SMALLEST_CHANGE = 0.01
WIDEST_MARGIN = 0.05  # within which a figure may be called unchanged
_FEWEST = 4  # requests from which their own spread is known
_TRIMMED = 0.2  # of the requests at each end, so that one stall moves nothing
_PARTS = 8
_SLIGHT_WAIT = 0.1
# Chosen so that fewer than one in twenty comparisons of a release with itself claims a change, in simulated drifts.
_DRIFT_WEIGHT = 1
_WANDER_WEIGHT = 5


class Conclusion(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    UNCHANGED = "unchanged"
    TOO_NOISY = "too_noisy"


@dataclass(frozen=True)
class Timed:
    """One request in every turn."""

    seconds: Sequence[float]
    starved: Sequence[float]  # the share of each time for which the server waited for a CPU


@dataclass(frozen=True)
class Spread:
    """How far one request's ratio strays."""

    deviation: float
    freedom: int


@dataclass(frozen=True)
class Interval:
    """The candidate's time over the running release's. Without a `spread`, nothing bounds it."""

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
    """Return the requests' interval. A few long ones borrow the spread `of_shorter` ones, which stray more."""
    changes = [_change([math.log(seconds) for seconds in request.seconds]) for request in requests]
    ratio = math.exp(_trimmed_mean(changes))
    spread = _spread(changes, of_shorter)
    if not spread:
        return Interval(ratio)
    noise = _student(spread.freedom) * spread.deviation / math.sqrt(len(changes))
    rounds = len(requests[0].seconds) // 2
    drift = math.hypot(_DRIFT_WEIGHT * _drift(requests), _WANDER_WEIGHT * wander) / math.sqrt(rounds)
    return Interval(ratio, math.hypot(noise, drift) + _starvation(requests), spread)


def _starvation(requests: Sequence[Timed]) -> float:
    """Return how much of the change may be time that only one release lost, in waiting for a CPU.

    A card works on while its server waits, so a release's own turns tell how much of a wait shows in its times.
    """
    waits = [[-math.log1p(-min(share, 0.9)) for share in request.starved] for request in requests]
    squares = _SLIGHT_WAIT**2
    products = squares  # so that all of it counts where those turns waited alike
    for request, waited in zip(requests, waits, strict=True):
        for at in range(2, len(waited)):
            more = waited[at] - waited[at - 2]
            products += more * math.log(request.seconds[at] / request.seconds[at - 2])
            squares += more**2
    shows = min(max(products / squares, 0), 1)
    return shows * abs(_trimmed_mean([_change(waited) for waited in waits]))


def _change(turns: Sequence[float]) -> float:
    """Return by how much the candidate's turns lie above their neighbours."""
    return statistics.fmean(turns[at] - (turns[at - 1] + turns[at + 1]) / 2 for at in range(1, len(turns), 2))


def _moves(requests: Sequence[Timed]) -> list[list[float]]:
    """Return, for each turn from the third, how each time has changed since the same release's last turn."""
    turns = range(2, len(requests[0].seconds))
    return [[math.log(request.seconds[at] / request.seconds[at - 2]) for request in requests] for at in turns]


def _drift(requests: Sequence[Timed]) -> float:
    """Return how far a release's times move as a whole, from one of its turns to its next."""
    return math.sqrt(statistics.fmean(_trimmed_mean(moves) ** 2 for moves in _moves(requests)))


def wandering(requests: Sequence[Timed]) -> float:
    """Return how much the drift varies between the parts of a turn, given all times in the order of their requests.

    A machine whose speed wanders may be back where it was by the last turn, and so show no drift at all.
    """
    if len(requests) < 2:
        return 0
    return math.sqrt(max(statistics.fmean(map(_variance_over_time, _moves(requests))), 0))


def _variance_over_time(moves: Sequence[float]) -> float:
    """Return the variance between the parts, less what the noise of single requests accounts for."""
    count = min(_PARTS, len(moves) // _FEWEST) if len(moves) >= 2 * _FEWEST else len(moves)
    ends = [len(moves) * part // count for part in range(count + 1)]
    parts = [moves[start:end] for start, end in itertools.pairwise(ends)]
    noise = [spread.deviation**2 / len(part) if (spread := _spread(part, None)) else 0 for part in parts]
    return statistics.variance(map(_trimmed_mean, parts)) - statistics.fmean(noise)


def _trimmed_mean(values: Sequence[float]) -> float:
    dropped_per_end = int(_TRIMMED * len(values))
    return statistics.fmean(sorted(values)[dropped_per_end : len(values) - dropped_per_end])


def _spread(changes: Sequence[float], of_shorter: Spread | None) -> Spread | None:
    """Return the spread that fits a trimmed mean, for which the trimmed values count as the nearest kept ones."""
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
