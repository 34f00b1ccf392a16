"""The server isn't much slower than this node was. A peer's times would say little, since its cards may differ."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed

FIRST_TOKEN_SLACK, TOKEN_SLACK = 0.5, 0.02  # seconds more that always pass


class _Time(NamedTuple):
    what: str
    now: float
    then: float
    starved: float


def first_token(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    times = [
        _Time(f"The first token for a prompt of {size:,}", reply.seconds, last_good.first_token_s[size], reply.starved)
        for size, reply in observed.timed().items()
        if size in last_good.first_token_s
    ]
    return _judge(times, observed, last_good, "bi100_first_token_ratio", settings.first_token_ratio, FIRST_TOKEN_SLACK)


def token_time(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    times = [
        _Time(f"Each token for {reply.about}", reply.got.token_s, last_good.token_s[reply.about], reply.starved)
        for reply in observed.replies
        if reply.got.token_s is not None and reply.about in last_good.token_s
    ]
    return _judge(times, observed, last_good, "bi100_token_time_ratio", settings.token_time_ratio, TOKEN_SLACK)


def _judge(
    times: Sequence[_Time], observed: Observed, last_good: Baseline, setting: str, ratio: float, slack: float
) -> Outcome:
    if not times or last_good.model != observed.model:
        return Inconclusive("This node has no earlier time for this model.")
    if observed.shared:
        return Inconclusive("Others sent the server requests while it was timed.")

    def excess(time: _Time, seconds: float) -> float:
        return seconds / max(time.then * ratio, time.then + slack)

    def words(time: _Time) -> str:
        return f"{time.what} took {time.now * 1e3:,.0f} ms, against {time.then * 1e3:,.0f} ms for {last_good.source}"

    worst = max(times, key=lambda time: excess(time, time.now * (1 - time.starved)))
    if excess(worst, worst.now * (1 - worst.starved)) > 1:
        return Failed(f"{words(worst)}, over {setting} ({ratio:g}).")
    worst = max(times, key=lambda time: excess(time, time.now))
    if excess(worst, worst.now) > 1:
        return Inconclusive(f"{words(worst)}, but the server waited for a CPU for {worst.starved:.0%} of the time.")
    return Passed(f"{words(worst)}.")
