"""What a run says on the terminal, through the real playbooks on a simulated fleet."""

import json

from tests.support import interpreter, toy
from tests.support.simulated_fleet import WRONG

TEMPLATE = "MODE = {{ site_mode }}\nKEY = {{ site_token }}\nENV = {{ site_env }}\nSIZE = {{ site_size }}\n"


def failed_results(monkeypatch):
    """Return a list that gets each result which Ansible would print."""
    results, act = [], interpreter.Interpreter._act

    def noting(*arguments):
        result = act(*arguments)
        if result.get("failed"):
            results.append(result)
        return result

    monkeypatch.setattr(interpreter.Interpreter, "_act", noting)
    return results


def test_a_failure_gives_its_cause_once_and_the_next_step_last(simulate, monkeypatch):
    fleet, printed = simulate("a", "b"), failed_results(monkeypatch)
    fleet.want("2")
    fleet.spoil("a", "2", WRONG)
    run = fleet.play("site")
    assert (run.passed, run.outcomes) == (False, {"a": "rolled_back", "b": "not_reached"})
    assert ("".join(fleet.said) + json.dumps(printed)).count("It answered wrongly.") == 1
    assert printed[0]["code"] == "failed" and printed[0].keys() <= {"failed", "changed", "code", "refused", "msg"}
    assert fleet.said[-1].splitlines()[-2].startswith("  ansible-playbook bi100.fleet.site")
    assert [step["step"] for step in run.report["nodes"]["a"]["steps"] if step.get("failed")] == ["smoke"]


def test_a_node_that_is_switched_off_for_maintenance_fails_no_task(simulate, monkeypatch):
    fleet = simulate("a", "b")
    assert fleet.play("maintenance", limit="b", bi100_maintenance_reason="a new fan").passed
    fleet.switched_off.add("b")
    printed = failed_results(monkeypatch)
    assert (fleet.play("site").passed, fleet.play("audit").passed, printed) == (True, True, [])


def test_a_plan_gives_each_setting_of_a_patch_as_old_and_new(simulate):
    fleet = simulate("a")
    patch = {"package": "vllm", "files": [{"src": "mode.py.j2", "dest": "vllm/mode.py"}]}
    folder = toy.write(fleet.folder / "own", {"mode/patch.yml": json.dumps(patch), "mode/mode.py.j2": TEMPLATE})
    fleet.common |= {"bi100_patch_dirs": [str(folder)], "site_size": 1}
    fleet.common |= {"site_mode": "auto", "site_token": "hush1", "site_env": {"HF_TOKEN": "hush2"}}
    assert fleet.play("site").passed
    fleet.common |= {"site_mode": "fallback", "site_token": "hush3", "site_env": {}}
    fleet.said.clear()
    run = fleet.play("site")
    assert [line for line in fleet.said[0].splitlines() if "→" in line] == [
        "  site_mode: auto → fallback",
        "  site_token: ******** → ********",
        "  site_env: ******** → ********",
    ]
    assert "hush" not in json.dumps(run.report)
    undoing = fleet.play("rollback", check=True).report["nodes"]["a"]["plan"]
    assert undoing["settings"][0] == {"name": "site_mode", "old": "fallback", "new": "auto"}
