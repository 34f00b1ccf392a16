"""The canary's soak behind a real HAProxy, on stand-in servers that pass their gate and may fail live requests."""

import os
import signal

import pytest

from lab import haproxy, processes
from lab.load import load
from tests.support import playbook
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(haproxy.why_not()), reason="needs HAProxy")
USUAL = {"a": "2", "b": "1"}


@pytest.fixture
def fleet(tmp_path):
    with toy_fleet(tmp_path, "a", "b") as fleet:
        fleet.play("site", bi100_waves=[2], **release("old")).passed()
        with haproxy.haproxy(fleet.ports) as fleet.balancer:
            fleet.balancer.ask("set weight inference/a 2")
            fleet.common["bi100_haproxy_socket"] = str(fleet.balancer.socket)
            yield fleet


def release(name, **more):
    return {"bi100_service_env": {"TOY_RELEASE": name, **more}}


def weights(fleet):
    return {name: row["uweight"] for name, row in fleet.balancer.servers().items()}


def finding(run, name):
    return next(each for each in run.nodes["a"]["gate"] if each["name"] == name)


def test_a_bad_canary_and_then_a_run_that_is_killed(fleet):
    a_canary_that_fails_live_requests_goes_back_long_before_the_soak_ends(fleet)
    weights_come_back_after_a_killed_run_and_too_little_traffic_halts_the_next(fleet)


def a_canary_that_fails_live_requests_goes_back_long_before_the_soak_ends(fleet):
    with load(fleet.balancer.port, pause=0.1, limit=100_000):
        soak = {"bi100_soak": 600, "bi100_canary_weights": [25, 100]}
        run = fleet.play("site", **release("new", TOY_FAILS_ON="Hello"), **soak).failed()
    assert run.outcomes == {"a": "rolled_back", "b": "not_reached"}
    assert "beyond chance" in finding(run, "soak_errors")["reason"]
    assert run.report["finished"] - run.report["started"] < 600
    assert (fleet.serves(), weights(fleet)) == ({"a": "old", "b": "old"}, USUAL)


def weights_come_back_after_a_killed_run_and_too_little_traffic_halts_the_next(fleet):
    process = playbook.start("site", fleet.inventory, **release("new"), bi100_soak=600, bi100_canary_weights=[10])
    try:
        processes.wait_until(lambda: weights(fleet) == {"a": "10", "b": "50"}, "the canary's weight", 300)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    fresh = {"bi100_report_dir": fleet.folder / "another controller"}
    run = fleet.play("site", **release("new"), **fresh, bi100_soak=0.1, bi100_soak_min_requests=5).failed()
    assert (run.outcomes, weights(fleet)) == ({"a": "upgraded", "b": "not_reached"}, USUAL)
    assert "bi100_soak_min_requests" in run.report["halted"]
    assert finding(run, "soak_errors")["outcome"] == "not_judged"
