"""A comparison's figures: each measure for all requests, and for those of each length."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ...module_utils._measuring.samples import Sample
from ...module_utils._measuring.work import COLD, CROWD, WARM, TimedRequest
from .._reporting.wording import grouped
from .._rollout.state import Json
from .intervals import Interval, Timed, interval, wandering

Samples = Mapping[str, Sample]  # of one turn, by name


class Measure(StrEnum):
    """What a figure measures."""

    COLD = "first_token_cold"
    WARM = "first_token_warm"
    DECODE = "decode"
    THROUGHPUT = "throughput"

    @property
    def is_a_speed(self) -> bool:
        """Whether it is shown in tokens a second. The others are shown in seconds."""
        return self in (Measure.DECODE, Measure.THROUGHPUT)


_KINDS = {Measure.COLD: [COLD], Measure.WARM: [WARM], Measure.DECODE: [COLD, WARM], Measure.THROUGHPUT: [CROWD]}


@dataclass(frozen=True)
class Figure:
    """One measure compared between the releases, for all requests or for those of about one length."""

    measure: Measure
    length: int | None  # the median of its prompts' tokens, or None for all requests
    requests: Sequence[Timed]
    interval: Interval

    def dump(self) -> Json:
        """Return the figure as it is reported. For a speed, the ratio and bounds of the times are inverted."""
        ratio = self.interval.ratio
        bounds = [self.interval.low, self.interval.high] if math.isfinite(self.interval.width) else []
        if self.measure.is_a_speed:
            ratio = 1 / ratio
            bounds = [1 / bound for bound in reversed(bounds)]
        return {
            "measure": self.measure.value,
            "length": self.length,
            "requests": len(self.requests),
            "running": self._values(first_turn=0),
            "candidate": self._values(first_turn=1),
            "ratio": round(ratio, 5),
            "interval": [round(bound, 5) for bound in bounds] or None,
            "verdict": self.interval.verdict.value,
        }

    def _values(self, first_turn: int) -> dict[str, float]:
        """Return a release's median and its slowest decile. `first_turn` is 0 for running, and 1 for candidate."""
        times = [seconds for request in self.requests for seconds in request.seconds[first_turn::2]]
        slow = statistics.quantiles(times, n=10, method="inclusive")[-1] if len(times) > 1 else times[0]
        if self.measure.is_a_speed:
            return {"median": round(1 / statistics.median(times), 3), "p10": round(1 / slow, 3)}
        return {"median": round(statistics.median(times), 6), "p90": round(slow, 6)}


def figures(work: Sequence[TimedRequest], turns: Sequence[Samples]) -> list[Figure]:
    """Return the figures of every measure."""
    times = (_times_per_turn(measure, request, turns) for request in work for measure in Measure)
    wander = wandering([timed for timed in times if timed])
    return [figure for measure in Measure for figure in _figures_of_measure(measure, work, turns, wander)]


def _figures_of_measure(
    measure: Measure, work: Sequence[TimedRequest], turns: Sequence[Samples], wander: float
) -> Iterator[Figure]:
    """Yield one measure's figure for all requests, and then those for each length, from the shortest."""
    paired = [
        (request, turns[0][request.name].prompt_tokens or request.length, timed)
        for request in work
        if (timed := _times_per_turn(measure, request, turns))
    ]
    if not paired:
        return
    everything = [timed for _, _, timed in paired]
    yield Figure(measure, length=None, requests=everything, interval=interval(everything, wander))
    if measure is Measure.THROUGHPUT:
        return
    spread = None
    for _, in_bucket in sorted(grouped(paired, lambda pair: _length_bucket(pair[0], pair[1])).items()):
        requests = [timed for _, _, timed in in_bucket]
        length = statistics.median_low(tokens for _, tokens, _ in in_bucket)
        figure = Figure(measure, length, requests, interval(requests, wander, spread))
        spread = figure.interval.spread
        yield figure


def _length_bucket(request: TimedRequest, prompt_tokens: int) -> int:
    """Return the key by which requests of about one length are grouped.

    For a built-in request that is its exact length. A workload's are rounded up to 256 tokens, 1,024, 4,096 and so on.
    """
    if not request.body:
        return request.length
    return next(4**power for power in range(4, 32) if prompt_tokens <= 4**power)


def _times_per_turn(measure: Measure, request: TimedRequest, turns: Sequence[Samples]) -> Timed | None:
    """Return the request's time in each turn, or None unless it succeeded and did the same work in all."""
    if request.kind not in _KINDS[measure]:
        return None
    samples = [turn[request.name] for turn in turns if request.name in turn and not turn[request.name].error]
    if len(samples) < len(turns):
        return None
    if measure.is_a_speed and len({sample.tokens for sample in samples}) > 1:
        return None
    seconds = [time for sample in samples if (time := _seconds(measure, sample))]
    return Timed(seconds, [sample.starved for sample in samples]) if len(seconds) == len(turns) else None


def _seconds(measure: Measure, sample: Sample) -> float | None:
    """Return the sample's time for this measure: to the first token, or per token for decode and throughput."""
    if measure is Measure.THROUGHPUT:
        return sample.seconds / sample.tokens if sample.tokens else None
    return sample.token_s if measure is Measure.DECODE else sample.first_token_s
