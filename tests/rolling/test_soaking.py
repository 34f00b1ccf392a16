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


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with toy_fleet(tmp_path_factory.mktemp("soak"), "a", "b") as fleet:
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


def test_a_canary_that_fails_live_requests_goes_back_long_before_the_soak_ends(fleet):
    with load(fleet.balancer.port, pause=0.1, limit=100_000):
        soak = {"bi100_soak": 600, "bi100_canary_weights": [25, 100]}
        run = fleet.play("site", **release("new", TOY_FAILS_ON="Hello"), **soak).failed()
    assert run.outcomes == {"a": "rolled_back", "b": "not_reached"}
    assert "beyond chance" in finding(run, "soak_errors")["reason"]
    assert run.report["finished"] - run.report["started"] < 600
    assert (fleet.serves(), weights(fleet)) == ({"a": "old", "b": "old"}, USUAL)


@pytest.mark.parametrize(
    ("text", "message"),
    [("- ansible.builtin.no_such_module:\n", "no_such_module"), ("hosts: all\n", "list of tasks")],
)
def test_a_mistake_in_the_sites_tasks_is_refused_in_the_plan(fleet, tmp_path, text, message):
    (tmp_path / "tasks.yml").write_text(text)
    run = fleet.play("plan", "--limit", "a", bi100_gate_tasks=tmp_path / "tasks.yml").failed()
    assert (run.outcomes, message in run.nodes["a"]["message"]) == ({"a": "refused"}, True)


@pytest.mark.parametrize("name", ["gate_tasks", "soak_tasks"])
def test_the_sites_own_tasks_roll_a_node_back(fleet, tmp_path, name):
    (tmp_path / "tasks.yml").write_text("- ansible.builtin.fail: {msg: our own check says no}\n")
    run = fleet.play("site", **release("new"), bi100_soak=0.1, **{f"bi100_{name}": tmp_path / "tasks.yml"}).failed()
    assert (run.outcomes["a"], finding(run, name)["outcome"]) == ("rolled_back", "failed")
    assert "our own check says no" in run.nodes["a"]["message"]


def test_weights_come_back_after_a_killed_run_and_too_little_traffic_halts_the_next(fleet):
    process = playbook.start("site", fleet.inventory, **release("new"), bi100_soak=600, bi100_canary_weights=[10])
    try:
        processes.wait_until(lambda: weights(fleet) == {"a": "10", "b": "50"}, "the canary's weight", 300)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    run = fleet.play("site", **release("new"), bi100_soak=0.1, bi100_soak_min_requests=5).failed()
    assert (run.outcomes, weights(fleet)) == ({"a": "upgraded", "b": "not_reached"}, USUAL)
    assert "bi100_soak_min_requests" in run.report["halted"]
    assert finding(run, "soak_errors")["outcome"] == "not_judged"
