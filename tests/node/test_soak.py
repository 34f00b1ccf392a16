"""How the canary's live traffic is judged."""

import random

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._gate import soak
from ansible_collections.bi100.fleet.plugins.module_utils._gate.soak import SoakSettings, Traffic


def outcomes(canary, old, ended=True, least=0):
    return [each.dump()["outcome"] for each in soak.judge({"c": canary}, old, SoakSettings(least, 2, 2), ended)["c"]]


@pytest.mark.parametrize(
    ("canary", "old", "options", "outcome"),
    [
        (Traffic(100), Traffic(200), {}, "passed"),
        (Traffic(100, 4), Traffic(200, 3), {}, "passed"),
        (Traffic(10, 10), Traffic(20), {"ended": False}, "failed"),
        (Traffic(100, 8), Traffic(200), {"ended": False}, "passed"),
        (Traffic(100, 8), Traffic(200), {}, "failed"),
        (Traffic(100, 0, 50), Traffic(200, 0, 2), {}, "failed"),
        (Traffic(100_000, 2300), Traffic(100_000, 2000), {}, "passed"),
        (Traffic(100), Traffic(200, 100), {}, "passed"),
        (Traffic(3, 1), Traffic(6), {}, "not_judged"),
        (Traffic(100), Traffic(), {}, "not_judged"),
        (Traffic(100, 100), Traffic(), {}, "not_judged"),
        (Traffic(100), Traffic(200), {"least": 101}, "not_judged"),
    ],
)
def test_errors(canary, old, options, outcome):
    assert outcomes(canary, old, **options)[0] == outcome


@pytest.mark.parametrize(
    ("canary", "outcome"),
    [([0.05] * 20, "passed"), ([0.25] * 20, "failed"), ([0.05] * 15 + [9] * 5, "passed"), ([9] * 4, "not_judged")],
)
def test_time_per_token(canary, outcome):
    assert outcomes(Traffic(token_s=canary), Traffic(token_s=[0.05] * 40))[1:] == ["not_judged", outcome]


def looks_until_failed(chance, canary_share):
    canary = old = Traffic()
    for look in range(1, 61):
        canary += Traffic(5, sum(chance.random() < canary_share for _ in range(5)))
        old += Traffic(10, sum(chance.random() < 0.02 for _ in range(10)))
        if outcomes(canary, old, ended=look == 60)[0] == "failed":
            return look
    return None


def test_looking_again_and_again_fails_no_equal_canary_and_a_bad_one_early():
    chance = random.Random(0)
    assert {looks_until_failed(chance, 0.02) for _ in range(100)} == {None}
    assert max(looks_until_failed(chance, 0.5) for _ in range(20)) < 20


@pytest.mark.parametrize(
    ("usual", "percent", "wanted"),
    [
        ([1, 1], 10, [10, 100]),
        ([200, 50], 10, [20, 50]),
        ([1, 256], 10, [1, 256]),
        ([0, 2], 50, [0, 100]),
        ([3, 2], 100, [3, 2]),
    ],
)
def test_weights(usual, percent, wanted):
    assert soak.shares(dict(zip("co", usual)), ["c"], percent) == dict(zip("co", wanted))


@pytest.mark.parametrize(
    "given", [([0], 0, True), ([50, 10], 0, True), ([101], 0, True), ([10], 0, False), ([], 5, False)]
)
def test_mistaken_settings_are_refused(given):
    with pytest.raises(Refusal):
        soak.check(*given)
