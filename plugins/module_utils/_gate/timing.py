"""Compare the server's times with the last good release's.

Other work on a card can only add time, so the fastest of several tries counts.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

from .profile import Profile
from .records import Baseline, GateSettings, Reply, fastest_uncached

FIRST_TOKEN_SLACK = 0.5  # a first token may always be this many seconds later, whatever the ratio
TOKEN_SLACK = 0.02  # likewise, for the time per token
CLIENTS = 8
CLIENT_TOKENS = 16


class Time(NamedTuple):
    """One measured time, beside the last good release's and the most that passes."""

    reply: Reply
    what: str
    now: float  # seconds, like the next two
    baseline: float
    allowed: float

    @property
    def excess(self) -> float:
        """The time, less waits for a CPU, divided by the allowed time. Above 1 is too slow."""
        return self.now * (1 - self.reply.starved) / self.allowed


def streams(replies: Sequence[Reply]) -> dict[str, tuple[float, Reply]]:
    """Return the fastest time per token and its reply, by what the request was about."""
    timed = [(reply.got.token_s, reply) for reply in replies if reply.got.token_s is not None]
    slowest_first = sorted(timed, key=lambda pair: -pair[0])
    return {reply.about: (seconds, reply) for seconds, reply in slowest_first}


def repeats(replies: Sequence[Reply]) -> dict[str, Reply]:
    """Return the fastest answer to a prompt that had been sent before, by the prompt's length."""
    again = [reply for reply in replies if reply.topic == "cache_saving" or (reply.topic == "cached" and reply.against)]
    slowest_first = sorted((reply for reply in again if not reply.error), key=lambda reply: -reply.seconds)
    return {str(len(reply.request["prompt"])): reply for reply in slowest_first}


def last_client(replies: Sequence[Reply]) -> Reply | None:
    """Return the slowest reply of the fastest burst of concurrent requests. A burst with an error doesn't count."""
    asked = [reply for reply in replies if reply.topic == "throughput"]
    rounds = [asked[at : at + CLIENTS] for at in range(0, len(asked), CLIENTS)]
    whole = [round_ for round_ in rounds if not any(reply.error for reply in round_)]
    ends = [max(round_, key=lambda reply: reply.seconds) for round_ in whole]
    return min(ends, key=lambda reply: reply.seconds, default=None)


def with_times(profile: Profile, replies: Sequence[Reply]) -> Profile:
    """Return the profile with the times of repeated prompts and of concurrent clients filled in."""
    last = last_client(replies)
    cached_s = {size: round(reply.seconds, 4) for size, reply in repeats(replies).items()}
    return replace(profile, cached_s=cached_s, clients_s=round(last.seconds, 4) if last else None)


def first_token(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    """Return the time to the first token for each length of uncached prompt that has a baseline."""
    times = []
    for size, reply in fastest_uncached(replies).items():
        baseline = last_good.first_token_s.get(size)
        if baseline is not None:
            times.append(_first_token_time(reply, f"a prompt of {size:,}", baseline, settings))
    return times


def _first_token_time(reply: Reply, prompt: str, baseline: float, settings: GateSettings) -> Time:
    allowed = max(baseline * settings.first_token_ratio, baseline + FIRST_TOKEN_SLACK)
    return Time(reply, f"The first token for {prompt}", reply.seconds, baseline, allowed)


def token_time(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    """Return the time per token for each stream that has a baseline."""
    times = []
    for about, (seconds, reply) in streams(replies).items():
        baseline = last_good.token_s.get(about)
        if baseline is not None:
            allowed = max(baseline * settings.token_time_ratio, baseline + TOKEN_SLACK)
            times.append(Time(reply, f"Each token for {about}", seconds, baseline, allowed))
    return times


def cache_saving(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    """Return the time to the first token for each length of repeated prompt that has a baseline."""
    times = []
    for size, reply in repeats(replies).items():
        baseline = last_good.profile.cached_s.get(size)
        if baseline is not None:
            times.append(_first_token_time(reply, f"a repeated prompt of {int(size):,}", baseline, settings))
    return times


def throughput(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    """Return the time in which several clients were all answered, if it has a baseline."""
    reply = last_client(replies)
    baseline = last_good.profile.clients_s
    if not reply or baseline is None:
        return []
    allowed = max(baseline * settings.token_time_ratio, baseline + FIRST_TOKEN_SLACK + CLIENT_TOKENS * TOKEN_SLACK)
    return [Time(reply, f"Giving {CLIENTS} clients {CLIENT_TOKENS} tokens each", reply.seconds, baseline, allowed)]
