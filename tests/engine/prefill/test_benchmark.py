"""The engine's half of playbooks/benchmark.yml, and the shapes that it and the probe time."""

from itertools import pairwise

import pytest


def named(events, name):
    return [event for event in events if event["event"] == name]


@pytest.fixture
def small(engine):
    engine.settings.KERNELS, engine.settings.DECODE_LIMIT = ["safe", "fused"], 40
    return engine


def test_every_allowed_kernel_is_measured_on_every_shape(small):
    events = small.probe_events("benchmark", {"dtype": "float32"})
    assert (events[0]["event"], events[-1]["event"], events[-1]["passed"]) == ("setup", "done", True)
    assert events[-1]["kernels"]["decode"] == "decode_safe"
    by_kernel = {}
    for found in named(events, "measurement"):
        assert found["note"] or (found["ms"] > 0 and found["error"] < 1e-4)
        if found["kernel"] == "fused":
            assert found["estimate_ms"] is None
        elif found["ms"]:
            products = 4 * 4 * 64 * found["new"] * found["cached"]  # the least for 4 heads of size 64
            assert found["gigaflops"] > products / 1e9 and found["estimate_ms"] >= found["gigabytes"] / 0.585
        by_kernel.setdefault(found["kernel"], []).append(found["shape"])
    assert list(by_kernel) == ["safe", "decode_safe", "fused"]
    assert by_kernel["safe"] == by_kernel["fused"] and "16 new + 96 cached" in by_kernel["safe"]
    assert by_kernel["decode_safe"] == ["decode at 41", "decode at 128"]


def test_a_known_verdict_gives_no_right_to_a_risky_launch(small):
    small.probe.identify = lambda device: small.card.Card("BI-V100", "3.2.1")
    small.probe_events(model={"dtype": "float32"}, risky=True)
    events = small.probe_events("benchmark", {"dtype": "float32"}, known=small.known())
    assert {event["kernel"] for event in named(events, "begin")} == {"safe", "decode_safe"}
    assert "bi100_probe_risky_kernels" in named(events, "verdict")[-1]["reason"]


def test_a_shape_that_would_look_like_a_hang_is_left_out(small):
    small.settings.KERNELS = ["safe"]
    small.probe_events()
    slow = {name: found | {"timings": {"long": 1e9}} for name, found in small.known().items()}
    measured = named(small.probe_events("benchmark", known=slow), "measurement")
    assert all(
        (found["ms"] is None) == ("too slow" in found["note"]) == (found["kernel"] == "safe") for found in measured[:5]
    )


def test_the_probe_climbs_to_the_servers_own_chunk_and_length(engine):
    shapes = engine.shapes
    limits = shapes.Limits(max_batched_tokens=8192, max_model_len=100000)
    ladders = shapes.prefill_ladders(limits) | shapes.decode_ladders(limits)
    largest = {name: ladder[-1][0] for name, ladder in ladders.items()}
    assert largest == {
        "long": (8192, 91808),
        "cold": (8192, 0),
        "short": (16, 99968),
        "many": (128, 2048),
        "decode": (1, 99999),
    }
    assert ladders["decode"][0] == [(1, 32768)]
    for ladder in ladders.values():  # so that a slow card stops long before a launch could count as hung
        work = [shapes.pairs(shape) for shape in ladder]
        assert all(small < large <= max(8 * small, 2e5) for small, large in pairwise(work)), ladder


def test_other_limits_are_timed_afresh_or_else_rescaled(small):
    small.probe_events(model={"dtype": "float32"})
    before = named(small.probe_events(model={"dtype": "float32"}, known=small.known()), "verdict")[1]
    events = small.probe_events(model={"dtype": "float32", "max_model_len": 256}, known=small.known(), budget=0)
    assert [event["kernel"] for event in named(events, "begin")] == ["safe"]
    after = named(events, "verdict")[1]
    assert after["timings"]["long"] == pytest.approx(before["timings"]["long"] * (224 + 8) / (96 + 8))
