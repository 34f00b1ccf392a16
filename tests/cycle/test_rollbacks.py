"""Random rollouts, limits, failures, kills and rollbacks, against a model of what each node should serve."""

import pytest

from tests.support import simulated_fleet
from tests.support.rollout_model import Model, commands


def number(release):
    return release.removeprefix("r") + "0" * 2 if release else simulated_fleet.FOUND


def kill(fleet, command):
    """End the controller once the node has had so many calls, counted from the one that notes its drain."""
    calls = []

    def on_call(module, host):
        if host == command.killed and fleet.progress(host).get("step") and fleet.balancer.states[host] != "ready":
            calls.append(module)
        if host == command.killed and module == "_cycle" and len(calls) >= min(command.after, 3):
            raise simulated_fleet.Killed

    return on_call if command.killed else None


@pytest.mark.parametrize("seed", range(12))
def test_each_node_serves_what_the_operator_means(simulate, seed):
    fleet, model, story = simulate(), Model("abc"), []
    for command in commands(seed, model, 8):
        story.append(command)
        fleet.faults.clear()
        for name, release in (command.wants or {}).items():
            fleet.want(number(release), [name])
        if command.fails:
            fleet.spoil(command.fails, number(command.wants[command.fails]), simulated_fleet.FAILS_PROMPTS)
        fleet.on_call = kill(fleet, command)
        passed = fleet.play("site" if command.wants else "rollback", command.limit).passed
        serves = {name: release for name, release in fleet.serves().items() if name in fleet.with_traffic()}
        expected = model.run(command), {name: number(release) for name, release in model.serves().items()}
        assert (passed, serves) == expected, "\n".join(map(str, story))
