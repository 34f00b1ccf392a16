"""The controller dies at each step in turn, and the same command is given again."""

import json
import os
import signal

import pytest

from lab import processes
from lab.fleet import CACHE_FLAGS
from tests.support import playbook
from tests.support.fleet import LEAN, add_flags, configure, count_starts, starts
from tests.support.playbook import play

CHANGE = "Stop, patch, probe and start"
# Each run is killed once the task before has ended and this one has begun.
STEPS = [
    "Remember on the node where it stands",
    "Wait for the server's requests to end",
    CHANGE,
    "Send the requests of the gate, and judge the answers",
    "Put the node back in the balancer",
    "Note that the node is done",
    "Look at the node once more, and give up the lock",
]


def run_until(lab, task):
    # With skipped hosts shown, Ansible names each task as it begins.
    process = playbook.start("site", lab.inventory, env={"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "1", "PYTHONUNBUFFERED": "1"})
    seen = []
    for line in process.stdout:
        seen.append(line)
        if line.startswith("TASK") and f": {task}]" in line:
            return process
    pytest.fail(f"the run never came to {task}:\n{''.join(seen)}")


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    process.stdout.close()


def attention(lab):
    return json.loads((lab.folder / "reports/latest.json").read_text())["attention"]


@pytest.fixture(scope="module")
def lab(balanced):
    with balanced(1) as lab:
        add_flags(lab["node1"], *CACHE_FLAGS)
        count_starts(lab["node1"])
        configure(lab, **LEAN, bi100_haproxy_host="node1")  # the other tests open the socket on the controller
        yield lab


def test_killing_the_controller_at_each_step_converges_with_one_restart(lab):
    for step in STEPS:
        process = run_until(lab, step)
        if step == CHANGE:  # the node is left loading its model
            processes.wait_until(lambda: starts(lab["node1"]), "the start", 120)
        kill(process)
        if step == CHANGE:
            assert lab.statuses() == {"node1": "MAINT"}
            processes.wait_until(lambda: attention(lab), "the killed run's report", 30)
            assert "Run the same command" in attention(lab)[0]["message"]
    node = play("site", lab.inventory).passed().nodes["node1"]
    assert (node["prefill"]["path"], node["plan"]["pending"]) == ("fallback", False)
    assert (lab.statuses(), starts(lab["node1"])) == ({"node1": "UP"}, 1)
    assert not list((lab["node1"].folder / "state").rglob("holder.json"))


def test_a_second_rollout_is_told_who_holds_the_lock(lab):
    configure(lab, bi100_triton_block=32)
    first = run_until(lab, "See whether this wave may go")
    os.killpg(first.pid, signal.SIGSTOP)
    try:
        halted = play("site", lab.inventory).failed().report["halted"]
        assert f"process {first.pid}" in halted
        assert "bi100_unlock=true" in halted
        assert play("plan", lab.inventory, bi100_unlock=True).passed().report["waves"] == [["node1"]]
    finally:
        kill(first)
