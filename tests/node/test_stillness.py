"""When a draining server is still. Each case gives what a look at second `t` shows: gauge, count and connections."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._serving.connections import ByteCounts
from ansible_collections.bi100.fleet.plugins.module_utils._serving.stillness import Look, Stillness

NEVER = None


def talking(t):
    return {"peer": ByteCounts(t, t)}


def late_request(t):
    """It comes on a connection that had been silent, and the gauges miss it for the length of a step."""
    return {"peer": ByteCounts(0, int(t >= 290))} if t < 400 else {}


CASES = {
    "no client": (lambda t: (0, 0, {}), 2),
    "a request that the gauges miss": (lambda t: (0, 0, {"peer": ByteCounts(0, 9)} if t < 50 else {}), 51),
    "a pooled client, between two requests at each look": (lambda t: (0, t, talking(t)), NEVER),
    "one that asks every four seconds": (lambda t: (0, t // 4, talking(t // 4)), NEVER),
    "one that also polls /health": (lambda t: (0, t // 4, talking(t)), NEVER),
    "one of a server without gauges": (lambda t: (None, None, talking(t)), NEVER),
    "one whose traffic can't be seen": (lambda t: (0, t, {"peer": None}), NEVER),
    "a monitor": (lambda t: (0, 0, talking(t)), 12),
    "a slow upload": (lambda t: (0, 0, {"peer": ByteCounts(0, t)}), NEVER),
    "a slow download": (lambda t: (0, 0, {"peer": ByteCounts(t, 9)}), NEVER),
    "a new health check at each look": (lambda t: (0, 0, {t: ByteCounts(0, 0)}), 2),
    "requests on new connections until second 20": (lambda t: (0, min(t, 20), {t: None} if t < 20 else {}), 21),
    "a forgotten connection": (lambda t: (0, 0, talking(0)), 300),
    "a late request": (lambda t: (0, 0, late_request(t)), 401),
    "a long stream": (lambda t: (1, None, {"peer": None}) if t < 500 else (0, 1, {}), 502),
}


def still_at(shown, drained=True):
    stillness = Stillness(drained)
    return next((t for t in range(1000) if stillness.open_after(Look(t, *shown(t))) is None), NEVER)


@pytest.mark.parametrize("case", CASES)
def test_a_drained_server_is_still_only_once_no_connection_can_bring_a_request(case):
    shown, second = CASES[case]
    assert still_at(shown) == second


def test_with_nothing_to_keep_requests_away_a_pooled_client_counts_until_its_next_answer():
    assert still_at(lambda t: (0, t // 4, talking(t // 4)), drained=False) == 8
