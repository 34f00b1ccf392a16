"""The requests of a comparison, and how long they are expected to take. Nothing here touches a server."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

# The kinds of request.
COLD = "cold"  # its prompt isn't in the cache
WARM = "warm"  # its prompt is in the cache, wholly or mostly
CROWD = "crowd"  # a burst of requests at once
FORCED_DECODE = 1000  # tokens of the one long answer
_BURSTS = 6
_SHORT_PROMPT = 128  # tokens, for requests in which the prompt's length doesn't matter
_ANSWER_TOKENS = 48
_PREFILL_EXPONENT = 1.15  # prefill time grows as length to this power. It fits a BI-V100 from 8,000 to 262,000 tokens
# For each pass over the lengths, the share of the remaining time that one request may take. The small shares
# come first, so that quick requests are repeated often enough for a confidence interval before slow ones start.
_SHARES = (0.04, 0.04, 0.04, 0.04, 0.7, 0.3, 0.3, 0.3, 0.3)
_CROWD_SHARE = 0.1
_FORCED_SHARE = 0.5


@dataclass(frozen=True)
class TimedRequest:
    """One timed request, or several at once. Without a `body`, its prompt is drawn from `seed`."""

    name: str  # unique among the requests, and never contains any of the prompt
    group: str  # the name under which the result counts it if it is left out
    kind: str  # COLD, WARM or CROWD
    length: int  # of the prompt in tokens, which for a text is a guess
    tokens: int  # to decode
    body: Mapping[str, Any] | None = None
    seed: int = 0
    clients: int = 1
    share: float = 1  # it is skipped if expected to take more than this share of the remaining time
    after: str = ""  # the request that puts its prompt into the cache, and without which it is left out
    resends: bool = False  # a burst that repeats the workload's latest answered requests, in place of random prompts


@dataclass(frozen=True)
class Pace:
    """How fast a server is. The defaults are what operators have published of a BI-V100."""

    prompt_tokens: int = 8192
    first_token_s: float = 11.7
    token_s: float = 1 / 22

    def seconds(self, request: TimedRequest) -> float:
        """Return the time that the request is expected to take."""
        scale = request.length / self.prompt_tokens
        prefill = self.first_token_s * max(scale, scale**_PREFILL_EXPONENT)
        if request.kind == WARM:
            prefill = 0
        return request.clients * prefill + request.tokens * self.token_s

    def learned(self, prompt_tokens: int, first_token_s: float, token_s: float | None) -> Pace:
        """Return the pace, updated with a cold request's times. The prefill time is that of the longest prompt yet."""
        pace = replace(self, token_s=token_s or self.token_s)
        if prompt_tokens < self.prompt_tokens:
            return pace
        return replace(pace, prompt_tokens=prompt_tokens, first_token_s=first_token_s)


def ladder(limit: int) -> list[int]:
    """Return prompt lengths that grow fourfold, and end at the longest that the server takes."""
    longest = limit - _ANSWER_TOKENS - 8
    steps = (_SHORT_PROMPT * 4**power for power in range(12))
    return [*(length for length in steps if length * 1.5 < longest), longest]


def crowds(limit: int, clients: int) -> list[TimedRequest]:
    """Return the bursts of short requests by which throughput is measured."""
    group = f"{clients} clients at once" if clients > 1 else "the throughput of one client"
    length = min(_SHORT_PROMPT, ladder(limit)[-1])
    burst = TimedRequest(
        name="", group=group, kind=CROWD, length=length, tokens=_ANSWER_TOKENS, clients=clients, share=_CROWD_SHARE
    )
    return [replace(burst, name=f"{group}, try {number}", seed=-number) for number in range(1, _BURSTS + 1)]


def with_crowds(own: Sequence[TimedRequest], expected: int, limit: int, clients: int) -> list[TimedRequest]:
    """Return the workload's requests (`own`), with bursts inserted evenly among the first `expected` of them.

    `expected` is how many should fit into the time. A burst only repeats requests that were already sent, so it never
    warms the cache for a later cold one.
    """
    work = []
    start = 0
    for number, burst in enumerate(crowds(limit, clients), 1):
        end = max(1, expected * number // _BURSTS)
        work += [*own[start:end], replace(burst, resends=True)]
        start = end
    return [*work, *own[start:]]


def built_in(limit: int, clients: int) -> list[TimedRequest]:
    """Return the requests that are used without `bi100_workload`.

    They come in passes that each have every prompt length, so that a drift in speed affects all lengths alike.
    """
    work = []
    bursts = crowds(limit, clients)
    for number, share in enumerate(_SHARES, 1):
        if share == max(_SHARES):
            work.append(_forced_decode(limit))
        for length in ladder(limit):
            group = f"the prompt of {length:,} tokens"
            name = f"{group}, try {number}"
            seed = length * 100 + number
            cold = TimedRequest(f"{name}, cold", group, COLD, length, _ANSWER_TOKENS, seed=seed, share=share)
            work += [cold, replace(cold, name=f"{name}, warm", kind=WARM, share=1, after=cold.name)]
        work += bursts[number - 1 : number]
    return work


def _forced_decode(limit: int) -> TimedRequest:
    length = ladder(limit)[0]
    tokens = min(FORCED_DECODE, limit - length - 8)
    name = f"the forced decode of {tokens:,} tokens"
    return TimedRequest(name, name, COLD, length, tokens, share=_FORCED_SHARE)


def fits(request: TimedRequest, pace: Pace, seconds_left: float) -> bool:
    """Return whether the request is expected to take no more than its share of the remaining time."""
    return pace.seconds(request) <= request.share * seconds_left


def foreseen(work: Sequence[TimedRequest], pace: Pace, seconds: float) -> tuple[list[TimedRequest], float]:
    """Return the requests that are expected to fit into that time, and how long they take."""
    fitting: dict[str, TimedRequest] = {}
    spent = 0.0
    for request in work:
        if fits(request, pace, seconds - spent) and (not request.after or request.after in fitting):
            fitting[request.name] = request
            spent += pace.seconds(request)
    return list(fitting.values()), spent
