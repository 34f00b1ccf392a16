"""The server isn't much slower than this node was. A peer's times would say little, since its cards may differ."""

from __future__ import annotations

from typing import Sequence

from .. import timing
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed
from ..timing import Time


def first_token(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    times = timing.first_token(observed.replies, last_good, settings)
    return _judge(times, observed, last_good, f"bi100_first_token_ratio ({settings.first_token_ratio:g})")


def token_time(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    times = timing.token_time(observed.replies, last_good, settings)
    return _judge(times, observed, last_good, f"bi100_token_time_ratio ({settings.token_time_ratio:g})")


def _judge(times: Sequence[Time], observed: Observed, last_good: Baseline, limit: str) -> Outcome:
    if not times or last_good.model != observed.model:
        return Inconclusive("This node has no earlier time for this model.")
    if observed.shared:
        return Inconclusive("Others sent the server requests while it was timed.")

    def words(time: Time) -> str:
        return f"{time.what} took {time.now * 1e3:,.0f} ms, against {time.then * 1e3:,.0f} ms for {last_good.source}"

    worst = max(times, key=lambda time: time.excess)
    if worst.excess > 1:
        return Failed(f"{words(worst)}, over {limit}.")
    worst = max(times, key=lambda time: time.now / time.allowed)
    if worst.now > worst.allowed:
        starved = f"the server waited for a CPU for {worst.reply.starved:.0%} of the time"
        return Inconclusive(f"{words(worst)}, but {starved}.")
    return Passed(f"{words(worst)}.")
