"""Which steps a call makes on a host, and what their results make of it."""

from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.base import BalancerStatus
from ansible_collections.bi100.fleet.plugins.module_utils._base.jobs import TRAITS
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Goal, Job, Step
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import absences, cycle
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.absences import Absence
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.cycle import Call
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.results import StepResult
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, NodePlan, Phase, Remedy

BROKE = Error(ErrorCode.FAILED, "It broke.")
RESTARTS, RESUMED, SETTLED = NodePlan(True, restart=True), NodePlan(True, resumed=True), NodePlan()
GOING = HostRun("a", planned=True, survey=RESTARTS, phase=Phase.DRAINED, locked=True, serving=True)
DONE = replace(GOING, phase=Phase.DONE)


def test_every_job_has_its_traits():
    assert TRAITS.keys() == set(Job)
    assert [job for job in Job if TRAITS[job].chooses_rollout] == [Job.ROLLBACK]


@pytest.mark.parametrize(
    ("call", "host", "fields", "steps"),
    [
        (Call.QUIESCE, GOING, {}, "IDLE ASK_OLD_SERVER"),
        (Call.QUIESCE, GOING, {"job": Job.RESTART}, "IDLE ASK_OLD_SERVER"),
        (Call.QUIESCE, GOING, {"job": Job.ROLLBACK}, "IDLE"),
        (Call.QUIESCE, GOING, {"serving": False}, "IDLE"),
        (Call.QUIESCE, GOING, {"locked": False}, "IDLE"),
        (Call.QUIESCE, GOING, {"error": BROKE}, "IDLE"),
        (Call.QUIESCE, GOING, {"survey": replace(RESTARTS, resumed=True)}, "IDLE"),
        (Call.QUIESCE, GOING, {"survey": NodePlan(True)}, "IDLE"),
        (Call.CHANGE, GOING, {}, "STOP PATCH PROBE START"),
        (Call.CHANGE, GOING, {"survey": RESUMED}, "PATCH START"),
        (Call.CHANGE, GOING, {"job": Job.ROLLBACK}, "STOP PATCH START"),
        (Call.CHANGE, GOING, {"survey": RESUMED, "error": BROKE, "remedy": Remedy.ROLL_BACK}, "STOP PATCH START"),
        (Call.CHANGE, GOING, {"job": Job.MAINTENANCE}, "STOP"),
        (Call.DONE, GOING, {}, "KEEP_RELEASE"),
        (Call.DONE, GOING, {"job": Job.MAINTENANCE}, "NOTE_MAINTENANCE"),
        (Call.DONE, GOING, {"job": Job.MAINTENANCE, "error": BROKE}, "KEEP_RELEASE"),
        (Call.GATE, GOING, {}, "GATE"),
        (Call.FINISH, DONE, {}, "LAST_LOOK UNLOCK"),
        (Call.FINISH, GOING, {}, "UNLOCK"),
        (Call.FINISH, GOING, {"survey": SETTLED}, "UNLOCK SMOKE"),
        (Call.FINISH, HostRun("a"), {}, ""),
        (Call.FINISH, HostRun("a"), {"planned": True, "job": Job.RETURN}, ""),
        (Call.FINISH, HostRun("a"), {"planned": True, "job": Job.MAINTENANCE}, ""),
        (Call.FINISH, HostRun("a"), {"planned": True, "job": Job.UNINSTALL}, "UNINSTALL"),
        (Call.FINISH, DONE, {"job": Job.UNINSTALL}, "LAST_LOOK UNINSTALL UNLOCK"),
        (Call.FINISH, DONE, {"job": Job.UNINSTALL, "error": BROKE}, "LAST_LOOK UNLOCK"),
        (Call.FINISH, GOING, {"job": Job.UNINSTALL}, "UNLOCK"),
    ],
)
def test_the_steps_of_a_call(call, host, fields, steps):
    assert " ".join(step.name for step in cycle.steps_of(call, replace(host, **fields))) == steps


def test_no_state_is_removed_once_the_run_has_halted():
    assert Step.UNINSTALL not in cycle.steps_of(Call.FINISH, replace(DONE, job=Job.UNINSTALL), halted=True)


FAILED = {"failed": True, "msg": "It broke."}
STOOD, UP = {"pool": "ready"}, BalancerStatus("a", {"pool": "ready"}, up=True, parked=False)


@pytest.mark.parametrize(
    ("before", "step", "result", "after"),
    [
        ({"planned": False}, Step.PLAN, {"plan": {"reasons": []}, "lock": None}, {"planned": True}),
        ({}, Step.PLAN, FAILED, {"planned": False}),
        ({"locked": False}, Step.LOCK, {}, {"locked": True, "phase": Phase.LOCKED}),
        ({"locked": False}, Step.LOCK, {"skipped": True}, {"locked": False}),
        ({"locked": False}, Step.STOP, {}, {"phase": Phase.DRAINED}),
        ({}, Step.UNLOCK, {}, {"locked": False}),
        (
            {"return_begun": True},
            Step.NOTE_DRAIN,
            {"balancer_before": STOOD},
            {"states_before_drain": STOOD, "return_begun": False},
        ),
        ({"standing": UP}, Step.NOTE_DRAIN, {}, {"was_up": True}),
        ({"survey": RESUMED}, Step.NOTE_DRAIN, {}, {"was_up": True}),
        ({"error": BROKE, "was_up": True}, Step.NOTE_DRAIN, {}, {"was_up": True}),
        (
            {"states_before_drain": STOOD},
            Step.HOLD_OUT,
            {"balancer_before": {"pool": "maint"}},
            {"states_before_drain": STOOD},
        ),
        (
            {"states_before_drain": STOOD},
            Step.HOLD_OUT,
            {"balancer_before": {"pool": "maint", "new": "drain"}},
            {"states_before_drain": {**STOOD, "new": "drain"}},
        ),
        ({"states_before_drain": STOOD}, Step.HOLD_OUT, FAILED, {"states_before_drain": STOOD}),
        ({}, Step.PATCH, {}, {"patched": False, "last_work": "patches"}),
        ({}, Step.STOP, {"changed": True}, {"patched": False}),
        ({}, Step.HOLD_OUT, {}, {"last_work": ""}),
        ({"left_out": True}, Step.END_RETURN, {}, {"left_out": False}),
        ({}, Step.BEGIN_RETURN, FAILED, {"return_begun": False}),
        ({}, Step.KEEP_RELEASE, {}, {"reached": Goal.INVENTORY}),
        ({"spared": True}, Step.KEEP_RELEASE, {}, {"reached": Goal.LAST_GOOD}),
        ({"left_out": True}, Step.NOTE_MAINTENANCE, {}, {"serving": False, "left_out": False, "phase": Phase.DONE}),
        ({}, Step.NOTE_MAINTENANCE, FAILED, {"phase": Phase.DRAINED}),
        ({}, Step.SMOKE, {"serving": False}, {"serving": False}),
        ({"error": BROKE, "remedy": Remedy.WITHDRAW}, Step.TAKE_OUT, FAILED, {"remedy_error": BROKE}),
        ({"error": BROKE, "remedy": Remedy.LEAVE}, Step.UNLOCK, FAILED, {"remedy_error": None}),
    ],
)
def test_what_a_result_makes_of_a_host(before, step, result, after):
    host = cycle.advance(replace(GOING, **before), StepResult.of(step, result))
    assert {name: getattr(host, name) for name in after} == after


@pytest.mark.parametrize(
    ("up", "parked", "beside", "in_reports", "holds"),
    [
        (False, True, "beside", "reports", "beside"),
        (False, False, "beside", None, "beside"),  # a reload has undone the drain
        (True, False, "beside", "reports", None),
        (False, True, None, "reports", "reports"),
        (False, False, None, "reports", None),  # it has come back, and died
        (False, True, None, None, None),
    ],
)
def test_a_note_of_a_maintenance_holds_only_where_the_balancer_bears_it_out(up, parked, beside, in_reports, holds):
    standing = replace(UP, up=up, parked=parked)
    assert absences.borne_out_by_balancer(standing, beside, in_reports and Absence(in_reports)) == holds


def test_the_report_folder_keeps_a_nodes_port_until_it_is_back(tmp_path):
    for host, marker, port in (
        ("a", {"reason": "fan"}, 8001),
        ("b", {"reason": "fan"}, None),
        ("a", {"reason": "x"}, None),
    ):
        absences.remember(tmp_path, host, marker, port)
    assert absences.recall(tmp_path, "a") == Absence({"reason": "x"}, 8001)
    absences.remember(tmp_path, "a", None, 8001)
    assert [absences.recall(tmp_path, host) for host in "ab"] == [None, Absence({"reason": "fan"})]
