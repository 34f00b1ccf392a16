"""The server's times beside its earlier ones. Other work on a card only ever adds time, so the fastest try counts."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from .records import Baseline, GateSettings, Reply, fresh

FIRST_TOKEN_SLACK, TOKEN_SLACK = 0.5, 0.02  # seconds more that always pass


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
