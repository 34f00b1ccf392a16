"""Check that the server isn't much slower than this node was. Other nodes' times aren't used, as cards may differ."""

from __future__ import annotations

from typing import Sequence

from ..._base.vocabulary import Gap
from ..._serving.options import Room
from .. import timing
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed
from ..room import most_slowdown
from ..timing import Time
from .server import asked_for_less, in_words


def first_token(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check the time to the first token of an uncached prompt."""
    times = timing.first_token(observed.replies, last_good, settings)
    return _judge(times, observed, last_good, f"bi100_first_token_ratio ({settings.first_token_ratio:g})")


def token_time(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check the time per token of a stream."""
    times = timing.token_time(observed.replies, last_good, settings)
    return _judge(times, observed, last_good, f"bi100_token_time_ratio ({settings.token_time_ratio:g})")


def cache_saving(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that the prefix cache still helps, by the server's own count of hits and by the time of a repeat."""
    if not timing.repeats(observed.replies):
        return observed.not_asked("cached", "no prompt was answered twice")
    if changes := asked_for_less(Room.REUSE, observed, last_good):
        return Inconclusive(f"No comparison was made, since {in_words(changes)}.", Gap.USUAL)
    if last_good.profile.hits_cache and observed.profile.hits_cache is False:
        return Failed(f"By the server's metrics, a repeated prompt misses the cache. It hit for {last_good.source}.")
    times = timing.cache_saving(observed.replies, last_good, settings)
    return _judge(times, observed, last_good, f"bi100_first_token_ratio ({settings.first_token_ratio:g})")


def throughput(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that several clients are answered about as soon as before, or as soon as a smaller batch allows."""
    replies = observed.on("throughput")
    if not replies:
        return observed.not_asked("throughput", "it builds on a request that failed")
    errors = [reply.error for reply in replies if reply.error]
    if errors and last_good.profile.clients_s is not None:
        return Failed(f"{len(errors)} requests of {timing.CLIENTS} clients at once failed: {errors[0]}")
    times = timing.throughput(replies, last_good, settings)
    outcome = _judge(times, observed, last_good, f"bi100_token_time_ratio ({settings.token_time_ratio:g})")
    changes = asked_for_less(Room.BATCH, observed, last_good)
    if isinstance(outcome, Failed) and times[0].excess <= most_slowdown(timing.CLIENTS, changes):
        return Passed(f"{_words(times[0], last_good)}, since {in_words(changes)}.")
    return outcome


def _words(time: Time, last_good: Baseline) -> str:
    return f"{time.what} took {time.now * 1e3:,.0f} ms, against {time.baseline * 1e3:,.0f} ms for {last_good.source}"


def _judge(times: Sequence[Time], observed: Observed, last_good: Baseline, limit: str) -> Outcome:
    """Judge the times, and fail for the worst if it is too slow. `limit` names the setting, for the message.

    A time that is too slow only because the server waited for a CPU is not judged.
    """
    if not observed.generates:
        return Inconclusive("The server doesn't generate text.", Gap.NOT_CONFIGURED)
    if last_good.model != observed.model:
        return Inconclusive("This node has no earlier time for this model.", Gap.USUAL)
    if not times:
        return Inconclusive("This node has no earlier time for this model.")
    if observed.shared:
        return Inconclusive("Others sent the server requests while it was timed.")
    worst = max(times, key=lambda time: time.excess)
    if worst.excess > 1:
        return Failed(f"{_words(worst, last_good)}, over {limit}.")
    worst = max(times, key=lambda time: time.now / time.allowed)
    if worst.now > worst.allowed:
        starved = f"the server waited for a CPU for {worst.reply.starved:.0%} of the time"
        return Inconclusive(f"{_words(worst, last_good)}, but {starved}.")
    return Passed(f"{_words(worst, last_good)}.")
