"""A node's cycle: which steps each call runs, and how each step's result changes the host's record.

Nothing here touches a disk. The task files of the roles `rollout`, `balancer` and `smoke` make the calls, in the order
in which `Call` lists them.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from enum import StrEnum
from typing import cast

from ...module_utils._balancers.states import completed
from ...module_utils._base.vocabulary import ErrorCode, Goal, Step
from .results import StepResult
from .state import Error, HostRun, Json, NodeReport, Phase, Remedy

# After one of these errors, nothing more can be done on the node, or a rollback wouldn't help.
_BEYOND_REMEDY = (ErrorCode.UNREACHABLE, ErrorCode.WRONG_SETTINGS, ErrorCode.WEDGED_CARD, ErrorCode.LOCK_LOST)
_SERVER_STEPS = (
    Step.IDLE,
    Step.ASK_OLD_SERVER,
    Step.STOP,
    Step.MEASURE,
    Step.PATCH,
    Step.PROBE,
    Step.START,
    Step.GATE,
    Step.TIME_WORKLOAD,
)


class Call(StrEnum):
    """A task that works on the node. The tasks that work on its balancers run between these."""

    LOCK = "lock"
    NOTE_DRAIN = "note_drain"
    QUIESCE = "quiesce"
    STOP = "stop"  # only where something must happen between the stop and the rest of the change
    CHANGE = "change"
    GATE = "gate"
    CHECK_LOCK = "check_lock"  # after a long task that ran elsewhere than on the node
    NOTE_WEIGHTS = "note_weights"
    BEGIN_RETURN = "begin_return"
    END_RETURN = "end_return"
    SMOKE = "smoke"
    DONE = "done"
    FINISH = "finish"


_ONE_STEP = {
    Call.LOCK: Step.LOCK,
    Call.NOTE_DRAIN: Step.NOTE_DRAIN,
    Call.STOP: Step.STOP,
    Call.GATE: Step.GATE,
    Call.CHECK_LOCK: Step.CHECK_LOCK,
    Call.NOTE_WEIGHTS: Step.NOTE_WEIGHTS,
    Call.BEGIN_RETURN: Step.BEGIN_RETURN,
    Call.END_RETURN: Step.END_RETURN,
    Call.SMOKE: Step.SMOKE,
}


def restarts(host: HostRun) -> bool:
    """Return whether the host's server is stopped and started again."""
    return host.remedy is Remedy.ROLL_BACK or host.survey.restart


def ends_stopped(host: HostRun) -> bool:
    """Return whether the host is to be left without a server. One that has failed gets its server back."""
    return host.traits.ends_stopped and not host.error


def turns(host: HostRun) -> list[Goal]:
    """Return the releases that a comparison measures, in order. The node returns to service with the last one."""
    if not host.traits.compares or host.error:
        return []
    one_round = [Goal.INVENTORY, Goal.LAST_GOOD]
    return [Goal.LAST_GOOD] + one_round * host.options.compare_rounds


def steps_of(call: Call, host: HostRun, halted: bool = False) -> list[Step]:
    """Return the steps that the call makes on this host, in order."""
    match call:
        case Call.QUIESCE:
            wanted = {Step.IDLE: True, Step.ASK_OLD_SERVER: _asks_the_old_server(host)}
        case Call.CHANGE if ends_stopped(host):
            wanted = {Step.STOP: True}
        case Call.CHANGE:
            probes = restarts(host) and host.goal is Goal.INVENTORY
            wanted = {Step.STOP: restarts(host), Step.PATCH: True, Step.PROBE: probes, Step.START: True}
        case Call.DONE if ends_stopped(host):
            wanted = {Step.NOTE_MAINTENANCE: True}
        case Call.DONE:
            wanted = {Step.KEEP_RELEASE: True}
        case Call.FINISH:
            job_succeeded = not (host.error or halted) and (host.arrived or not host.survey.pending)
            wanted = {
                Step.LAST_LOOK: host.arrived,
                Step.UNINSTALL: host.traits.removes_state and job_succeeded,
                Step.UNLOCK: host.locked,
                Step.SMOKE: host.traits.smokes_the_rest and host.planned and not host.survey.pending,
            }
        case _:
            wanted = {_ONE_STEP[call]: True}
    return [step for step, is_wanted in wanted.items() if is_wanted]


def _asks_the_old_server(host: HostRun) -> bool:
    """Return whether the server is asked for its answers before it stops, for the gate to compare with.

    It isn't asked after a killed run or a failure, since the running server may then be the new, untested release.
    """
    is_old = host.locked and host.serving and not (host.error or host.survey.resumed)
    gets_full_gate = host.goal is Goal.INVENTORY or host.traits.full_gate or host.traits.compares
    return is_old and restarts(host) and gets_full_gate


def advance(host: HostRun, result: StepResult) -> HostRun:
    """Return the host as it is once a step has given this result."""
    host = _with_findings(host, result)
    if not result.skipped:
        host = _with_new_phase(host, result)
    return failing(host, result.error) if result.error else host


def _with_findings(host: HostRun, result: StepResult) -> HostRun:
    """Return the host with the step's observations, remarks and report entries, whichever step it was."""
    findings = {
        "survey": result.survey,
        "past": result.past,
        "serving": result.serving,
        "taken_out": result.taken_out,
        "left_out": result.left_out,
        "standing": result.standing,
    }
    return replace(
        host,
        **{name: value for name, value in findings.items() if value is not None},  # type: ignore[arg-type]
        remarks=tuple(dict.fromkeys((*host.remarks, *result.remarks))),
        report=_updated_report(host, result),
    )


def _updated_report(host: HostRun, result: StepResult) -> NodeReport:
    """Return the host's report with the step's result entered.

    When the node goes back to its old release, the report keeps the probe and gate results of the wanted release, since
    they show what was wrong with it. The later gate is entered as `rollback_gate`.
    """
    goes_back = host.error or (host.traits.compares and not host.on_trial)
    new: Json = {**result.report, "steps": [*host.report.get("steps", ()), asdict(result.timing)]}
    if goes_back and "checks" in host.report:
        new.pop("checks", None)
    if goes_back and "gate" in new:
        new["rollback_gate"] = new.pop("gate")
    return cast(NodeReport, {**host.report, **new})


def _with_new_phase(host: HostRun, result: StepResult) -> HostRun:
    """Return the host in the phase to which the step has brought it.

    The phase doesn't change while the run holds no lock, as when a role is used alone. A failed stop, patch or start
    may be half done, so it sets CHANGING too.
    """
    passed = not result.error
    if result.step is Step.PATCH and result.changed:
        host = replace(host, patched=True)
    if result.step in _SERVER_STEPS:
        host = replace(host, last_work=result.timing.step)
    match result.step:
        case Step.PLAN:
            return replace(host, planned=result.survey is not None)
        case Step.LOCK:
            return replace(host, phase=Phase.LOCKED, locked=True)
        case _ if not host.locked:
            return host
        case Step.NOTE_DRAIN if passed:
            return replace(
                host,
                phase=Phase.DRAINED,
                states_before_drain=result.states_before_drain,
                was_up=_was_up(host),
                return_begun=False,
            )
        case Step.HOLD_OUT if (
            host.states_before_drain and result.states_before_drain
        ):  # a reload may have added the node to another pool
            return replace(host, states_before_drain=completed(host.states_before_drain, result.states_before_drain))
        case Step.STOP | Step.PATCH:
            return replace(host, phase=Phase.CHANGING)
        case Step.START:
            return replace(host, phase=Phase.CHANGING, runs_last_good=result.runs_last_good)
        # The release has passed its gate, so if the workload breaks the server, a rollback's restart can fix it.
        case Step.TIME_WORKLOAD:
            return replace(host, runs_last_good=False)
        case Step.BEGIN_RETURN if passed:
            return replace(host, return_begun=True)
        case Step.END_RETURN if passed:
            return replace(host, phase=Phase.RETURNED, left_out=False)
        case Step.KEEP_RELEASE if passed:
            return replace(host, phase=Phase.DONE, reached=host.goal)
        case Step.NOTE_MAINTENANCE if passed:
            return replace(host, phase=Phase.DONE, reached=host.goal, serving=False, left_out=False)
        case Step.UNLOCK:
            return replace(host, locked=False)
    return host


def _was_up(host: HostRun) -> bool:
    """Return whether the balancer showed the host as up before this run's drain. A resumed host counts as up."""
    if host.error:
        return host.was_up  # a rollback's drain sees only the state after the failure, so keep the first value
    return host.survey.resumed or bool(host.standing and host.standing.up)


def failing(host: HostRun, error: Error) -> HostRun:
    """Return the host with a failure entered. The first is its `error`, and a failed remedy is its `remedy_error`."""
    if not host.error:
        return replace(host, error=error, report=_last_step_failed(host.report))
    if host.remedy in (Remedy.ROLL_BACK, Remedy.WITHDRAW) and not host.remedy_error:
        return replace(host, remedy_error=error, report=_last_step_failed(host.report))
    return host


def _last_step_failed(shown: NodeReport) -> NodeReport:
    """Mark the report's last step as failed. A user's own task has no step, so its failure marks the one before it."""
    if not shown.get("steps"):
        return shown
    *earlier, last = shown["steps"]
    return {**shown, "steps": [*earlier, {**last, "failed": True}]}


def remedy(host: HostRun) -> Remedy:
    """Return what becomes of a host that has just failed."""
    if host.remedy:
        return host.remedy
    if not host.begun or (host.error and host.error.code in _BEYOND_REMEDY):
        return Remedy.LEAVE
    if host.phase is Phase.DRAINED:  # only the drain failed
        return Remedy.LEAVE if host.survey.resumed else Remedy.RETURN
    if host.runs_last_good:  # the last good release itself failed, so a rollback to it wouldn't help
        return Remedy.WITHDRAW if host.return_begun else Remedy.LEAVE
    return Remedy.ROLL_BACK


def excused(host: HostRun, marker: Json) -> HostRun:
    """Return an unreachable host without its error, and marked as in maintenance, since it may be switched off."""
    remark = f"{host.name} is in maintenance, and can't be reached."
    return replace(host, error=None, remarks=(*host.remarks, remark), report=host.report | {"maintenance": marker})
