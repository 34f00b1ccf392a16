"""The server's times beside its earlier ones. Other work on a card only ever adds time, so the fastest try counts."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

from .profile import Profile
from .records import Baseline, GateSettings, Reply, fresh

FIRST_TOKEN_SLACK, TOKEN_SLACK = 0.5, 0.02  # seconds more that always pass
CLIENTS, CLIENT_TOKENS = 8, 16


class Time(NamedTuple):
    reply: Reply
    what: str
    now: float
    then: float
    allowed: float

    @property
    def excess(self) -> float:
        """Over 1 if it is too slow, even without the time for which the server waited for a CPU."""
        return self.now * (1 - self.reply.starved) / self.allowed


def streams(replies: Sequence[Reply]) -> dict[str, tuple[float, Reply]]:
    timed = [(reply.got.token_s, reply) for reply in replies if reply.got.token_s is not None]
    return {reply.about: (seconds, reply) for seconds, reply in sorted(timed, key=lambda each: -each[0])}


def repeats(replies: Sequence[Reply]) -> dict[str, Reply]:
    """Return the fastest answer to a prompt that had been sent before, by the prompt's length."""
    again = [reply for reply in replies if reply.topic == "cache_saving" or (reply.topic == "cached" and reply.against)]
    slowest_first = sorted((reply for reply in again if not reply.error), key=lambda reply: -reply.seconds)
    return {str(len(reply.request["prompt"])): reply for reply in slowest_first}


def last_client(replies: Sequence[Reply]) -> Reply | None:
    """Return the reply that ended the fastest round of several clients. A round with an error doesn't count."""
    asked = [reply for reply in replies if reply.topic == "throughput"]
    rounds = [asked[at : at + CLIENTS] for at in range(0, len(asked), CLIENTS)]
    whole = [round_ for round_ in rounds if not any(reply.error for reply in round_)]
    ends = [max(round_, key=lambda reply: reply.seconds) for round_ in whole]
    return min(ends, key=lambda reply: reply.seconds, default=None)


def with_times(profile: Profile, replies: Sequence[Reply]) -> Profile:
    """Return the profile with the times that the next release is held to."""
    last = last_client(replies)
    cached_s = {size: round(reply.seconds, 4) for size, reply in repeats(replies).items()}
    return replace(profile, cached_s=cached_s, clients_s=round(last.seconds, 4) if last else None)


def first_token(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    ratio, what = settings.first_token_ratio, "The first token for a prompt of"
    return [
        Time(reply, f"{what} {size:,}", reply.seconds, then, max(then * ratio, then + FIRST_TOKEN_SLACK))
        for size, reply in fresh(replies).items()
        if (then := last_good.first_token_s.get(size)) is not None
    ]


def token_time(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    return [
        Time(reply, f"Each token for {about}", now, then, max(then * settings.token_time_ratio, then + TOKEN_SLACK))
        for about, (now, reply) in streams(replies).items()
        if (then := last_good.token_s.get(about)) is not None
    ]


def cache_saving(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    ratio, what = settings.first_token_ratio, "The first token for a repeated prompt of"
    return [
        Time(reply, f"{what} {int(size):,}", reply.seconds, then, max(then * ratio, then + FIRST_TOKEN_SLACK))
        for size, reply in repeats(replies).items()
        if (then := last_good.profile.cached_s.get(size)) is not None
    ]


def throughput(replies: Sequence[Reply], last_good: Baseline, settings: GateSettings) -> list[Time]:
    reply, then = last_client(replies), last_good.profile.clients_s
    if not reply or then is None:
        return []
    allowed = max(then * settings.token_time_ratio, then + FIRST_TOKEN_SLACK + CLIENT_TOKENS * TOKEN_SLACK)
    return [Time(reply, f"Giving {CLIENTS} clients {CLIENT_TOKENS} tokens each", reply.seconds, then, allowed)]
