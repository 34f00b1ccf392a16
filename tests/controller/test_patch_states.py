"""What the plan and patch.yml say of each patch."""

from ansible_collections.bi100.fleet.plugins.module_utils._steps import changes
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report, tables

from tests.support import reports
from tests.support.toy import UTIL, Toy, set_limit


def mixed(folder):
    toy = Toy(folder)
    toy.add("had", set_limit(1))
    toy.add("new", {"file": UTIL, "append": "X = 1"})
    toy.add("old", {"file": UTIL, "append": "Y = 1"}, versions="<1", optional=True)
    return toy


def differences(toy):
    plan = toy.patcher.plan(toy.selection())
    return {kind: names for kind, names in changes.patches(plan, plan).items() if names}


def test_only_a_patch_that_writes_is_added_changed_or_removed(tmp_path):
    toy = mixed(tmp_path)
    assert differences(toy) == {"added": ["new"]}
    toy.apply()
    assert differences(toy) == {}
    toy.add("had", set_limit(2))
    toy.add("new", {"file": UTIL, "append": "X = 2"})
    assert differences(toy) == {"added": ["had"], "changed": ["new"]}
    toy.drop("had", "new")
    assert differences(toy) == {"removed": ["new"]}


def test_the_plan_and_a_run_without_one_show_each_state(tmp_path):
    toy = mixed(tmp_path)
    patches = toy.patcher.plan(toy.selection()).summary()["patches"]

    def reported(node):
        return report.of_hosts("run", 0, [reports.host(name, node) for name in "ab"], check_mode=True)

    planned = reported({"patches": patches, "plan": {"pending": False, "patches": patches}})
    assert tables.plan(planned).splitlines()[1:] == [
        "  Applied: new",
        "  had is satisfied: the tree has it",
        "  old is not applicable: it supports vllm <1, and this is 1.0",
    ]
    assert "STATE" not in tables.outcomes(planned)
    rows = [line.split()[:4] for line in tables.outcomes(reported({"patches": patches})).splitlines()]
    assert rows[1:4] == [
        ["had", "satisfied", "a,", "b"],
        ["new", "applied", "a,", "b"],
        ["old", "not_applicable", "a,", "b"],
    ]
