"""A stand-in for a server's times in a comparison, on a machine whose speed drifts as the test says."""

import math
import random
from dataclasses import asdict, dataclass

from ansible_collections.bi100.fleet.plugins.module_utils._measuring import work
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.samples import Sample

WORK = work.built_in(40_000, 8)
_BETWEEN_TURNS = 0.3  # of a turn's time, for the start and the gate


@dataclass(frozen=True)
class Machine:
    """All are standard deviations of a time's logarithm, except `stalls`."""

    noise: float = 0.01  # from one request to the next
    stalls: float = 0.02  # the share of requests that take up to twice as long
    by_start: float = 0.002  # from one start of a server to the next
    slope: float = 0  # over one turn
    wander: float = 0
    memory: float = 1  # turns after which the wandering has forgotten where it was


MACHINES = {
    "steady": Machine(),
    "warming": Machine(slope=0.05),
    "wandering slowly": Machine(wander=0.05, memory=3),
    "wandering a little": Machine(wander=0.015, memory=2),
    "wandering": Machine(wander=0.05, memory=0.5),
    "busy": Machine(noise=0.1, stalls=0.1, wander=0.15, memory=0.1),
}


def as_it_is(request):
    """The factors on a request's first token and on each further token."""
    return 1, 1


def turns(seed, machine=MACHINES["steady"], candidate=as_it_is, rounds=1, requests=WORK):
    chance = random.Random(seed)
    slope, wandered = chance.gauss(0, machine.slope), chance.gauss(0, machine.wander)

    def later(by):
        kept = math.exp(-by / machine.memory)
        return kept * wandered + chance.gauss(0, machine.wander * math.sqrt(1 - kept**2))

    def jitter():
        return math.exp(chance.gauss(0, machine.noise)) * (1 + chance.random() * (chance.random() < machine.stalls))

    made = []
    for number in range(2 * rounds + 1):
        samples, own, wandered = [], chance.gauss(0, machine.by_start), later(_BETWEEN_TURNS)
        for at, request in enumerate(requests):
            wandered = later(1 / len(requests))
            speed = math.exp(own + wandered + slope * (number * (1 + _BETWEEN_TURNS) + at / len(requests)))
            on_first, on_further = (candidate if number % 2 else as_it_is)(request)
            first = first_token_s(request) * on_first * speed * jitter()
            samples.append(sample(request, first, on_further * speed * jitter() / 22))
        made.append(turn(samples))
    return made


def first_token_s(request):
    return 0.1 + request.length / (50_000 if request.kind == work.WARM else 700)


def sample(request, first, further):
    seconds = first + further * request.tokens
    counts = {"prompt_tokens": request.length, "asked": request.tokens, "tokens": request.tokens * request.clients}
    return Sample(request.name, **counts, seconds=seconds, first_token_s=first, token_s=further, text_hash="same")


def turn(samples, **more):
    """What a node returns of a turn, with the time of its start."""
    kernels = {"prefill": "safe", "decode": ""}
    facts = {"generation": "0", "kv_tokens": 100_000, "kernels": kernels, "timers": {}, "start_s": 98, "seconds": 1}
    return {"samples": [*map(asdict, samples)], "shared": False, **facts, **more}
