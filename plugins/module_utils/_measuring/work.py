"""The requests of a comparison, and how long they are expected to take. Nothing here touches a server."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

COLD = "cold"
WARM = "warm"
CROWD = "crowd"  # a burst of requests at once
FORCED_DECODE = 1000
_CROWDS = 6
_SHORT = 128  # tokens of a prompt whose length isn't the point
_DECODED = 48
_STEEPNESS = 1.15  # fits a BI-V100's first tokens from 8,000 to 262,000
# In each pass, a request may take this share of the time that is left. So the cheap ones are first sent often enough
# for an interval, and then the dear ones get their chance.
_SHARES = (0.04, 0.04, 0.04, 0.04, 0.7, 0.3, 0.3, 0.3, 0.3)
_CROWD_SHARE = 0.1
_FORCED_SHARE = 0.5


@dataclass(frozen=True)
class TimedRequest:
    """One timed request, or several at once. Without a `body`, its prompt is drawn from `seed`."""

    name: str  # unique in the work, and never a part of its text
    group: str  # under which it is counted where it is left out
    kind: str
    length: int  # of the prompt in tokens, which for a text is a guess
    tokens: int  # to decode
    body: Mapping[str, Any] | None = None
    seed: int = 0
    clients: int = 1
    share: float = 1
    after: str = ""  # the request that puts its prompt into the cache, and without which it is left out
    resends: bool = False  # a burst of the site's requests that were answered last, in place of drawn prompts


@dataclass(frozen=True)
class Pace:
    """How fast a server is. The defaults are what operators have published of a BI-V100."""

    prompt_tokens: int = 8192
    first_token_s: float = 11.7
    token_s: float = 1 / 22

    def seconds(self, request: TimedRequest) -> float:
        """Return the time that the request is expected to take."""
        scale = request.length / self.prompt_tokens
        prefill = self.first_token_s * max(scale, scale**_STEEPNESS)
        if request.kind == WARM:
            prefill = 0
        return request.clients * prefill + request.tokens * self.token_s

    def learned(self, prompt_tokens: int, first_token_s: float, token_s: float | None) -> Pace:
        """Return the pace after a cold request. The longest prompt says most about the next."""
        pace = replace(self, token_s=token_s or self.token_s)
        if prompt_tokens < self.prompt_tokens:
            return pace
        return replace(pace, prompt_tokens=prompt_tokens, first_token_s=first_token_s)


def ladder(limit: int) -> list[int]:
    """Return prompt lengths that grow fourfold, and end at the longest that the server takes."""
    longest = limit - _DECODED - 8
    steps = (_SHORT * 4**power for power in range(12))
    return [*(length for length in steps if length * 1.5 < longest), longest]


def crowds(limit: int, clients: int) -> list[TimedRequest]:
    """Return the bursts of short requests by which throughput is measured."""
    group = f"{clients} clients at once" if clients > 1 else "the throughput of one client"
    length = min(_SHORT, ladder(limit)[-1])
    burst = TimedRequest("", group, CROWD, length, _DECODED, clients=clients, share=_CROWD_SHARE)
    return [replace(burst, name=f"{group}, try {number}", seed=-number) for number in range(1, _CROWDS + 1)]


def with_crowds(own: Sequence[TimedRequest], expected: int, limit: int, clients: int) -> list[TimedRequest]:
    """Return a site's requests, with bursts of them spread among the first ones, which are `expected` to fit.

    A burst only repeats requests, so that it turns no cold one into a warm one.
    """
    work = []
    start = 0
    for number, burst in enumerate(crowds(limit, clients), 1):
        end = max(1, expected * number // _CROWDS)
        work += [*own[start:end], replace(burst, resends=True)]
        start = end
    return [*work, *own[start:]]


def built_in(limit: int, clients: int) -> list[TimedRequest]:
    """Return the work for a site that gives none. Each pass has every length, so that drift meets them all alike."""
    work = []
    bursts = crowds(limit, clients)
    for number, share in enumerate(_SHARES, 1):
        if share == max(_SHARES):
            work.append(_forced_decode(limit))
        for length in ladder(limit):
            group = f"the prompt of {length:,} tokens"
            name = f"{group}, try {number}"
            seed = length * 100 + number
            cold = TimedRequest(f"{name}, cold", group, COLD, length, _DECODED, seed=seed, share=share)
            work += [cold, replace(cold, name=f"{name}, warm", kind=WARM, share=1, after=cold.name)]
        work += bursts[number - 1 : number]
    return work


def _forced_decode(limit: int) -> TimedRequest:
    length = ladder(limit)[0]
    tokens = min(FORCED_DECODE, limit - length - 8)
    name = f"the forced decode of {tokens:,} tokens"
    return TimedRequest(name, name, COLD, length, tokens, share=_FORCED_SHARE)


def fits(request: TimedRequest, pace: Pace, seconds_left: float) -> bool:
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
