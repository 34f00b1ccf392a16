"""Sequences of jobs that once ended badly, through the real playbooks on a simulated fleet."""

import json
import socket

import pytest
from ansible import context
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store, fingerprint
from ansible_collections.bi100.fleet.plugins.module_utils._probing.verdicts import Runtime
from ansible_collections.bi100.fleet.plugins.module_utils._steps import soak
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.settings import HOLDS_BACK

from tests.support import toy
from tests.support.simulated_fleet import FAILS_PROMPTS, FOUND, WONT_START, WRONG, Killed

OUT = {"bi100_maintenance_reason": "a new fan"}
BACK = {"bi100_maintenance": False}
SOAK = {"bi100_soak": 0.01, "bi100_canary_weights": [10, 30]}


def rolled(fleet, release, **options):
    fleet.want(release)
    run = fleet.play("site", **options)
    assert run.passed, run.said
    return fleet


def codes(run):
    return {name: node["code"] for name, node in run.report["nodes"].items() if node["code"]}


def on_all(release, names="abc"):
    return dict.fromkeys(names, release)


# A release that has just failed is never its own remedy.


@pytest.mark.parametrize("fault", [FAILS_PROMPTS, WRONG, WONT_START])
@pytest.mark.parametrize("job", ["return", "restart", "site"])
def test_a_node_that_fails_on_its_last_good_release_stays_out(simulate, job, fault):
    fleet = rolled(simulate("a", "b"), "2")
    if job == "return":
        assert fleet.play("maintenance", "a", **OUT).passed
    if job == "site":
        fleet.crash("a")
    fleet.spoil("a", "2", fault)
    starts = fleet.machine.started
    run = fleet.play("maintenance", **BACK) if job == "return" else fleet.play(job)
    assert (run.passed, run.outcomes["a"], run.report["nodes"]["a"]["out_of_service"]) == (False, "failed", True)
    assert (fleet.with_traffic(), fleet.machine.started) == ({"b"}, starts + 1)

    assert fleet.play("rollback").passed  # the failure was no rollout, so this undoes the one before
    assert (fleet.serves(), fleet.with_traffic()) == (on_all(FOUND, "ab"), {"a", "b"})


def test_no_later_rollback_lets_that_release_in_by_the_lighter_gate(simulate):
    fleet = rolled(simulate("a"), "2")
    fleet.spoil("a", "2", FAILS_PROMPTS)
    assert not fleet.play("restart").passed
    fleet.want("3")
    fleet.spoil("a", "3", WRONG)
    assert (fleet.play("site").outcomes, fleet.with_traffic()) == ({"a": "failed"}, set())

    fleet.faults.clear()
    assert rolled(fleet, "2").with_traffic() == {"a"}
    fleet.spoil("a", "2", FAILS_PROMPTS)  # as with prompts that are meant for the next release
    fleet.spoil("a", "3", WRONG)
    fleet.want("3")
    assert (fleet.play("site").outcomes, fleet.with_traffic()) == ({"a": "rolled_back"}, {"a"})


def test_a_restarted_canary_that_fails_with_traffic_is_taken_out_again(simulate, tmp_path):
    fleet = rolled(simulate("a", "b"), "2")
    toy.write(tmp_path, {"query.yml": "- ansible.builtin.fail: {msg: too slow}\n"})
    run = fleet.play("restart", bi100_soak=0.01, bi100_soak_tasks=str(tmp_path / "query.yml"))
    assert (run.outcomes, fleet.with_traffic()) == ({"a": "failed", "b": "not_reached"}, {"b"})
    assert run.report["nodes"]["a"]["out_of_service"]


@pytest.mark.parametrize(
    ("job", "name", "outcome", "with_traffic"),
    [
        ("site", "gate_tasks", "rolled_back", {"a", "b"}),
        ("site", "soak_tasks", "rolled_back", {"a", "b"}),
        ("restart", "gate_tasks", "failed", {"b"}),
    ],
)
def test_the_sites_own_tasks_can_fail_a_node(simulate, tmp_path, job, name, outcome, with_traffic):
    fleet = rolled(simulate("a", "b"), "2")
    fleet.want("3")
    toy.write(tmp_path, {"tasks.yml": "- ansible.builtin.fail: {msg: our own check says no}\n"})
    run = fleet.play(job, bi100_soak=0.01, **{f"bi100_{name}": str(tmp_path / "tasks.yml")})
    assert (run.outcomes, fleet.with_traffic()) == ({"a": outcome, "b": "not_reached"}, with_traffic)
    node = run.report["nodes"]["a"]
    assert [each["name"] for each in node["gate"] if each["outcome"] == "failed"] == [name]
    assert ("our own check says no" in node["message"], node["out_of_service"]) == (True, outcome == "failed")


# A catch-up belongs to the rollout that it catches up with.


@pytest.mark.parametrize("limit", ["", "a"])
@pytest.mark.parametrize("second", ["3", "2calm"])
def test_a_rollback_after_a_catch_up_takes_the_whole_fleet_back(simulate, limit, second):
    fleet = rolled(simulate(), "2")
    fleet.play("maintenance", "a", **OUT)
    rolled(fleet, second).lose_reports()
    assert fleet.play("maintenance", limit, **BACK).passed
    assert fleet.serves() == on_all(second)
    for outcome in ("rolled_back", "unchanged"):
        assert (fleet.play("rollback").outcomes, fleet.serves()) == (on_all(outcome), on_all("2"))


@pytest.mark.parametrize("third", ["4", "3calm"])
def test_a_return_to_what_no_peer_runs_is_a_rollout_of_its_own(simulate, third):
    fleet = rolled(simulate(), "2")
    fleet.play("maintenance", "a", **OUT)
    rolled(fleet, "3").want(third)
    fleet.play("maintenance", "a", **BACK)
    assert fleet.play("rollback").passed
    assert fleet.serves() == {"a": "2", "b": "3", "c": "3"}


# The floor.


@pytest.mark.parametrize("job", ["rollback", "uninstall"])
def test_a_node_that_ends_without_a_server_has_left(simulate, job):
    fleet = rolled(simulate(serving=False), "2")
    run = fleet.play(job, bi100_min_serving=1)
    assert (run.passed, run.report["halted_code"], fleet.serves()) == (False, "below_floor", on_all("2"))
    run = fleet.play(job, "ab", bi100_min_serving=1)
    assert run.passed and fleet.serves() == {"a": None, "b": None, "c": "2"}
    assert [run.report["nodes"]["a"][path]["reason"] for path in ("prefill", "decode")] == ["no server"] * 2


@pytest.mark.parametrize("balancer", ["hooks", "haproxy"])
@pytest.mark.parametrize("cause", ["restart", "by hand"])
def test_a_node_that_we_left_out_doesnt_count(simulate, tmp_path, balancer, cause):
    fleet = rolled(simulate("a", "b", balancer=balancer), "2")
    if cause == "restart":
        fleet.spoil("a", "2", WRONG)
        assert not fleet.play("restart").passed
    else:
        task = {"ansible.builtin.import_role": {"name": "bi100.fleet.balancer", "tasks_from": "drain"}}
        toy.write(tmp_path, {"out.yml": json.dumps([{"hosts": "inference", "tasks": [task]}])})
        assert fleet.play(tmp_path / "out.yml", "a").passed
    run = fleet.play("maintenance", "b", **OUT, bi100_min_serving=1)
    assert (run.report["halted_code"], fleet.with_traffic()) == ("below_floor", {"b"})


def test_all_that_go_into_maintenance_count_against_the_floor_together(simulate):
    fleet = rolled(simulate("a", "b"), "2")
    assert "Name the nodes to stop with --limit" in fleet.play("maintenance", **OUT).said
    assert "would leave fewer" in fleet.play("maintenance", "ab", **OUT, bi100_min_serving=1).said
    assert fleet.with_traffic() == {"a", "b"}


def test_a_node_that_goes_down_after_the_plan_stops_the_next_drain(simulate):
    fleet = rolled(simulate(), "2")
    fleet.want("3")
    fleet.on_call = lambda module, host: fleet.serves()["a"] == "3" and fleet.crash("c")
    run = fleet.play("site", bi100_min_serving=2)
    assert (codes(run), fleet.with_traffic(), fleet.serves()["b"]) == ({"b": "below_floor"}, {"a", "b"}, "2")


@pytest.mark.parametrize(("at_the_plan", "later"), [("ready", "maint"), ("maint", "ready")])
def test_a_node_returns_to_where_it_stood_just_before_its_drain(simulate, at_the_plan, later):
    fleet = rolled(simulate("a", "b"), "2")
    fleet.want("3")
    fleet.balancer.states["b"] = at_the_plan

    def operator(module, host):
        if host == "a" and fleet.serves()["a"] == "3":
            fleet.balancer.states["b"], fleet.on_call = later, None

    fleet.on_call = operator
    assert fleet.play("site").passed
    assert (fleet.serves(), fleet.balancer.states) == (on_all("3", "ab"), {"a": "ready", "b": later})


# Servers that share an install.


@pytest.mark.parametrize("job", ["return", "uninstall", "rollback", "site"])
def test_no_file_changes_under_a_server_outside_the_run(simulate, job):
    fleet = rolled(simulate("ab"), "2")
    if job == "return":
        fleet.play("maintenance", "a", **OUT)
    fleet.want("3")
    run = fleet.play("maintenance", **BACK) if job == "return" else fleet.play(job, "a")
    assert (run.outcomes["a"], codes(run), fleet.serves()["b"]) == ("refused", {"a": "shared_install"}, "2")


def test_nor_under_one_that_no_run_has_touched(simulate):
    fleet = simulate("ab")
    fleet.want("2")
    assert codes(fleet.play("site", "a")) == {"a": "shared_install"}


def test_they_go_together_and_one_catches_up_on_files_that_the_other_has_changed(simulate):
    fleet = rolled(simulate("ab", "c"), "2")
    fleet.play("maintenance", "a", **OUT)
    rolled(fleet, "3")
    fleet.spoil("a", "3", WRONG)
    assert fleet.play("maintenance", **BACK).outcomes["a"] == "failed"  # its rollback would change b's files
    assert (fleet.with_traffic(), fleet.serves()["b"]) == ({"b", "c"}, "3")
    fleet.faults.clear()
    assert fleet.play("maintenance", **BACK).passed
    assert fleet.play("rollback").passed
    assert (fleet.serves(), fleet.with_traffic()) == (on_all("2"), set("abc"))


@pytest.mark.parametrize("trouble", ["gate", "drain"])
def test_when_one_of_them_fails_both_serve_the_old_release(simulate, trouble):
    fleet = rolled(simulate("ab"), "2")
    fleet.want("3")
    if trouble == "gate":
        fleet.spoil("b", "3", WRONG)
    else:
        fleet.stuck.add("b")
    assert not fleet.play("site").passed
    assert (fleet.serves(), fleet.with_traffic()) == (on_all("2", "ab"), {"a", "b"})


# Maintenance.


@pytest.mark.parametrize("job", ["site", "audit"])
def test_a_node_that_is_switched_off_is_known_without_the_report_folder(simulate, job):
    fleet = rolled(simulate(), "2")
    fleet.play("maintenance", "a", **OUT)
    fleet.switched_off.add("a")
    fleet.lose_reports()
    fleet.balancer.states["a"] = "ready"  # as a reload leaves it
    run = fleet.play(job)
    assert (run.passed, run.report["nodes"]["a"]["maintenance"]["reason"]) == (True, "a new fan")


@pytest.mark.parametrize("balancer", ["haproxy", "hooks"])
def test_a_note_that_is_out_of_date_excuses_nothing(simulate, tmp_path, balancer):
    fleet = rolled(simulate("a", "b", balancer=balancer), "2")
    fleet.play("maintenance", "a", **OUT)
    with socket.socket() as port:  # the controller's look at the port is real
        port.bind(("127.0.0.1", 0))
        noted = Store(fleet.reports).load("maintenance")
        assert noted["nodes"]["a"]["port"] == fleet.ports["a"]
        noted["nodes"]["a"]["port"] = port.getsockname()[1]
        Store(fleet.reports).save("maintenance", noted)
        fleet.switched_off.add("a")
        assert fleet.play("site").passed

        fleet.switched_off.clear()
        assert fleet.play("maintenance", **BACK, bi100_report_dir=str(tmp_path)).passed
        fleet.switched_off.add("a")
        port.listen()
        run = fleet.play("site")
    assert (run.passed, run.outcomes["a"]) == (False, "unreachable")


def test_a_node_that_a_rollout_left_drained_is_not_taken_for_one_in_maintenance(simulate):
    fleet = rolled(simulate("a", "b"), "2")
    fleet.spoil("a", "2", WRONG)
    fleet.play("restart")
    fleet.switched_off.add("a")
    assert fleet.play("site").outcomes["a"] == "unreachable"


@pytest.mark.parametrize("state", ["ready", "drain", "maint"])
def test_maintenance_remembers_the_balancers_state(simulate, state):
    fleet = rolled(simulate("a"), "2")
    fleet.balancer.states["a"] = state
    assert fleet.play("maintenance", "a", **OUT).outcomes == {"a": "stopped"}
    assert (fleet.serves(), fleet.balancer.states) == ({"a": None}, {"a": "maint"})
    assert fleet.play("maintenance", **BACK).outcomes == {"a": "returned"}
    assert fleet.balancer.states == {"a": state}


def test_uninstall_is_refused_during_maintenance_and_later_leaves_nothing(simulate):
    fleet = rolled(simulate("a", "b"), "2")
    fleet.play("maintenance", "a", **OUT)
    run = fleet.play("uninstall")
    assert (run.outcomes, fleet.serves()) == ({"a": "refused", "b": "not_reached"}, {"a": None, "b": "2"})
    fleet.play("maintenance", **BACK)
    assert fleet.play("uninstall").outcomes == on_all("uninstalled", "ab")
    assert fleet.play("uninstall").outcomes == on_all("unchanged", "ab")
    assert (fleet.serves(), list(fleet.folder.glob("*/state"))) == (on_all(FOUND, "ab"), [])


# A renamed host.


def test_a_renamed_host_has_its_state(simulate):
    fleet = rolled(simulate("ab"), "2")
    fleet.play("maintenance", "a", **OUT)
    fleet.rename("a", "x")
    assert fleet.play("maintenance", **BACK).outcomes == {"b": "unchanged", "x": "returned"}
    assert fleet.with_traffic() == {"b", "x"}
    fleet.move("x", 8050)
    assert fleet.play("site").outcomes == {"b": "unchanged", "x": "upgraded"}
    assert fleet.play("site").outcomes == on_all("unchanged", "bx")
    assert [path.name for path in sorted(fleet.folder.glob("ab/state/servers/*"))] == ["a", "b"]


def test_one_that_also_has_another_port_is_refused_with_its_old_name(simulate):
    fleet = rolled(simulate("a"), "2")
    fleet.play("maintenance", "a", **OUT)
    fleet.rename("a", "x")
    fleet.move("x", 8050)
    run = fleet.play("maintenance", **BACK)
    assert (codes(run), "the state of a," in run.said) == ({"x": "renamed"}, True)


# The soak's weights, and the lock.


def interrupt_in_the_soak(fleet):
    def ctrl_c(module, host):
        if fleet.balancer.weights["a"] == 10 and fleet.balancer.states["a"] == "ready":
            fleet.on_call = None
            raise Killed

    fleet.want("3")
    fleet.on_call = ctrl_c
    assert fleet.play("site", **SOAK).report is None
    assert fleet.balancer.weights == {"a": 10, "b": 100}


@pytest.mark.parametrize(("job", "settings"), [("site", SOAK), ("site", {}), ("rollback", {}), ("maintenance", OUT)])
def test_any_later_job_gives_back_the_usual_weights(simulate, job, settings):
    fleet = rolled(simulate("a", "b"), "2")
    interrupt_in_the_soak(fleet)
    fleet.lose_reports()
    assert fleet.play(job, "a", **settings).passed
    assert (fleet.balancer.weights, list(fleet.folder.glob("*/state/**/usual_weights.json"))) == (on_all(1, "ab"), [])


def test_but_not_over_a_weight_that_an_operator_has_set_since(simulate):
    fleet = rolled(simulate("a", "b"), "2")
    interrupt_in_the_soak(fleet)
    fleet.balancer.weights["b"] = 7
    assert fleet.play("site").passed
    assert fleet.balancer.weights == {"a": 1, "b": 7}


def test_the_weights_that_format_1_kept_in_the_report_folder_come_back(simulate):
    fleet = rolled(simulate("a", "b"), "2")
    fleet.balancer.weights.update(a=10, b=50)
    name = f"weights/{fingerprint(['localhost', 'simulated', None])}.json"
    toy.write(fleet.reports, {name: json.dumps({"format": 1, "weights": {"pool": {"a": 2, "b": 1}}})})
    assert fleet.play("site").passed
    assert (fleet.balancer.weights, (fleet.reports / name).exists()) == ({"a": 2, "b": 1}, False)


def test_a_soak_goes_through_its_shares_and_ends_on_the_usual_weights(simulate):
    fleet, seen = rolled(simulate("a", "b"), "2"), []
    fleet.on_call = lambda *_: seen.append(fleet.balancer.weights["a"])
    rolled(fleet, "3", **SOAK)
    assert (list(dict.fromkeys(seen)), fleet.balancer.weights) == ([1, 10, 30], on_all(1, "ab"))


@pytest.mark.parametrize("moment", ["soak", "drain", "start"])
def test_no_step_acts_once_another_run_has_taken_the_lock(simulate, monkeypatch, moment):
    """The other run begins and ends while one call of the first is waiting."""
    fleet, after = rolled(simulate("a", "b"), "2"), {}

    def world():
        state = toy.contents(fleet.folder / "a")
        return fleet.serves(), dict(fleet.balancer.states), dict(fleet.balancer.weights), state

    def other_run():
        if not after:
            after["begun"] = True
            assert fleet.play("rollback", bi100_unlock=True).passed
            after["world"] = world()

    if moment == "soak":
        monkeypatch.setattr(soak.time, "sleep", lambda _: other_run())
    elif moment == "drain":
        fleet.on_wait = other_run
    else:
        fleet.on_call = lambda module, host: host == "a" and fleet.serves()["a"] == "3" and other_run()
    fleet.want("3")
    run = fleet.play("site", **SOAK)
    assert (codes(run), world()) == ({"a": "lock_lost"}, after["world"])
    assert (fleet.serves(), fleet.balancer.weights) == (on_all("2", "ab"), on_all(1, "ab"))


def test_a_hang_is_known_to_a_fresh_controller_without_the_node_that_hung(simulate, monkeypatch):
    fleet = simulate("a", "b")
    hang = {"card": "Toy card", "family": "triton"}
    monkeypatch.setattr(Runtime, "hung", lambda runtime: [hang] * runtime.folder.is_relative_to(fleet.folder / "a"))
    rolled(fleet, "2").lose_reports()
    notes = fleet.play("plan", "b").report["nodes"]["b"]["plan"]["notes"]
    assert "triton kernels hung the Toy card of a," in "".join(notes)


# Settings.


@pytest.mark.parametrize("name", sorted(HOLDS_BACK))
def test_an_empty_setting_that_would_hold_the_run_back_is_refused(simulate, name):
    fleet = simulate("a")
    fleet.want("2")
    run = fleet.play("site", **{name: ""})
    assert (run.outcomes, f"{name} is empty" in run.said, fleet.serves()) == ({"a": "refused"}, True, {"a": FOUND})


def test_so_is_an_empty_limit(simulate, monkeypatch):
    fleet = simulate("a")
    monkeypatch.setattr(context, "CLIARGS", {"subset": ""})
    assert "--limit is empty" in fleet.play("site").said


def test_advice_goes_by_the_cause_and_not_by_words_in_the_message(simulate):
    fleet = rolled(simulate("a"), "2")
    run = fleet.play("site", bi100_forse=True, bi100_strict=True)
    assert "bi100_force" in run.said
    assert "-e bi100_force=true" not in "".join(fleet.said)
    fleet.crash("a")
    toy.write(fleet.folder / "a/site", {toy.CORE: "LIMIT = 99\n"})
    assert codes(fleet.play("site")) == {"a": "hand_edits"}
    assert "-e bi100_force=true" in "".join(fleet.said)


# The cost.


@pytest.mark.parametrize("waves", [[1], [1, 2]])
def test_a_node_costs_twelve_remote_calls_and_the_fleet_two_more(simulate, waves):
    fleet = rolled(simulate(), "2")
    fleet.calls.clear()
    rolled(fleet, "3", bi100_waves=waves, bi100_min_serving=1)
    assert len(fleet.calls) == 12 * 3 + 2
