"""Judge the canary on live traffic, against the nodes that still run the old release."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Mapping, Sequence

from .._base.errors import Refusal
from .judging import Finding
from .records import Failed, Inconclusive, Outcome, Passed
from .timing import FIRST_TOKEN_SLACK, TOKEN_SLACK

FEWEST = 20  # requests on each side. With fewer, having no errors proves nothing
# Significance levels. The traffic is tested many times during a soak, so the early tests are much stricter.
_CHANCE_EARLY = 1e-5
_CHANCE_AT_END = 1e-3
_ERRORS_RATIO = 1.5  # the error rate must also be this many times the old one, since tiny rises can be significant


@dataclass(frozen=True)
class SoakSettings:
    """The soak's settings. Each field is the inventory's variable of that name, without the prefix `bi100_`."""

    soak_min_requests: int
    first_token_ratio: float
    token_time_ratio: float


@dataclass(frozen=True)
class Traffic:
    """How one server, or several, handled live requests. Each time is the mean of a few that ended together."""

    requests: int = 0
    errors: int = 0  # status 5xx, no connection, or a response that broke off
    rejections: int = 0  # status 4xx
    first_token_s: Sequence[float] = ()
    token_s: Sequence[float] = ()

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(
            self.requests + other.requests,
            self.errors + other.errors,
            self.rejections + other.rejections,
            (*self.first_token_s, *other.first_token_s),
            (*self.token_s, *other.token_s),
        )


def check(percents: Sequence[int], min_requests: int, watched: bool) -> None:
    """Refuse wrong `bi100_canary_weights`, and settings that need a soak which HAProxy reports on (`watched`)."""
    if not all(1 <= percent <= 100 for percent in percents) or list(percents) != sorted(percents):
        raise Refusal(f"bi100_canary_weights must be rising percentages from 1 to 100, and is {list(percents)}.")
    if (percents or min_requests) and not watched:
        name = "bi100_canary_weights" if percents else "bi100_soak_min_requests"
        raise Refusal(f"{name} needs bi100_soak and bi100_haproxy_socket.")


def judge(
    canaries: Mapping[str, Traffic], old: Traffic, settings: SoakSettings, ended: bool
) -> dict[str, list[Finding]]:
    """Compare the canary's traffic with that of the old release, and return each check's outcome."""
    chance = _CHANCE_AT_END if ended else _CHANCE_EARLY
    first_token_limits = (settings.first_token_ratio, FIRST_TOKEN_SLACK)
    token_limits = (settings.token_time_ratio, TOKEN_SLACK)
    return {
        name: [
            Finding("soak_errors", _judge_errors(canary, old, settings, chance)),
            Finding(
                "soak_first_token", _judge_latency(canary.first_token_s, old.first_token_s, *first_token_limits, chance)
            ),
            Finding("soak_token_time", _judge_latency(canary.token_s, old.token_s, *token_limits, chance)),
        ]
        for name, canary in canaries.items()
    }


def _judge_errors(canary: Traffic, old: Traffic, settings: SoakSettings, chance: float) -> Outcome:
    """Fail if the canary's share of errors, or of 4xx replies, is both much and significantly above the old one."""

    def words(what: str, canary_bad: int, old_bad: int) -> str:
        of_canary = f"The canary {what} {canary_bad} of {canary.requests} requests"
        return f"{of_canary}, and the old release {old_bad} of {old.requests}"

    for what, canary_bad, old_bad in (
        ("failed", canary.errors, old.errors),
        ("rejected", canary.rejections, old.rejections),
    ):
        worse = canary_bad * old.requests > _ERRORS_RATIO * old_bad * canary.requests
        if worse and _p_value(canary_bad, canary.requests, old_bad, old.requests) < chance:
            return Failed(f"{words(what, canary_bad, old_bad)}, which is beyond chance.")
    counts = words("failed", canary.errors, old.errors)
    least = settings.soak_min_requests or FEWEST
    if canary.requests < least or old.requests < min(least, FEWEST):
        return Inconclusive(f"{counts}, which is too little traffic to judge.")
    return Passed(f"{counts}.")


def _judge_latency(canary: Sequence[float], old: Sequence[float], ratio: float, slack: float, chance: float) -> Outcome:
    """Compare the canary's times with the old release's by medians, since one long request is slow on any node."""
    if min(len(canary), len(old)) < 5:
        return Inconclusive(f"/metrics gave {len(canary)} times of the canary and {len(old)} of the old release.")
    canary_median = statistics.median(canary)
    old_median = statistics.median(old)
    limit = max(old_median * ratio, old_median + slack)
    words = (
        f"The canary took {canary_median * 1e3:,.0f} ms in the median, and the old release {old_median * 1e3:,.0f} ms"
    )
    if canary_median <= limit:
        return Passed(f"{words}.")
    slow_on_canary = [time for time in canary if time > limit]
    slow_on_old = [time for time in old if time > limit]
    if _p_value(len(slow_on_canary), len(canary), len(slow_on_old), len(old)) < chance:
        return Failed(f"{words}, which is over {ratio:g} times as long, and beyond chance.")
    return Inconclusive(f"{words}, but so few requests could differ so by chance.")


def _p_value(canary_bad: int, canary_total: int, old_bad: int, old_total: int) -> float:
    """Return the probability of at least this many bad cases on the canary if both are alike (Fisher's exact test)."""
    canary_bad = min(canary_bad, canary_total)
    old_bad = min(old_bad, old_total)
    bad = canary_bad + old_bad

    def ways(total: int, chosen: int) -> float:
        """Return the logarithm of the binomial coefficient."""
        return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)

    everything = ways(canary_total + old_total, bad)
    counts = range(canary_bad, min(bad, canary_total) + 1)
    return sum(math.exp(ways(canary_total, count) + ways(old_total, bad - count) - everything) for count in counts)


def shares(weights: Mapping[str, int], canaries: Sequence[str], percent: int) -> dict[str, int]:
    """Return the balancer's weights with each canary at `percent` of its usual weight, relative to the others.

    A weight is a whole number up to 256, and by default 1. So all weights are scaled up first, to make a fraction of
    one possible.
    """
    if percent >= 100:
        return dict(weights)
    scale = max(100 // max(*weights.values(), 1), 1)
    return {
        name: max(round(weight * scale * percent / 100), min(weight, 1)) if name in canaries else weight * scale
        for name, weight in weights.items()
    }


def possible_weights(weights: Mapping[str, int], server: str, percents: Sequence[int]) -> set[int]:
    """Return each weight that a soak with these percentages may have given a server, as a canary or not."""
    return {shares(weights, canaries, percent)[server] for percent in percents for canaries in ([server], [])}
