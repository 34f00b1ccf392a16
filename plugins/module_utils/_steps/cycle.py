"""The steps of a rollout, as they run on the node. The controller chooses them, and one call may run several.

Each step takes the node and the check mode, and returns a module result. `working` stores the step in progress.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, Mapping, Sequence

from .._base import waiting
from .._base.errors import Failure
from .._base.vocabulary import STEPS_WITH_A_GOAL, Goal, Step
from .._places import server_folder
from .._probing.records import ProbeRecord
from . import fleet_notes, idle, patching, probe, service, sharing, status, uninstall
from .node import Node
from .progress import Locking, Progress, working
from .request import Result, attempt

CHECK_MODE_SKIP = {"skipped": True, "msg": "Check mode sends no requests."}


@dataclass(frozen=True)
class Draining:
    """What the action sends for the step `note_drain`."""

    balancer_now: Mapping[str, str]  # the node's present state in each pool
    afresh: bool  # overwrite the states that this run stored earlier, which turned out to be stale
    changes_release: bool


@dataclass(frozen=True)
class Waiting:
    """What the action sends for the step `wait_until_idle`."""

    spent: float  # the seconds of bi100_drain_timeout that the balancer's drain has used
    connections: bool  # also wait for TCP connections, since the balancers can't see every request
    drained: bool  # a balancer has stopped sending new requests


@dataclass(frozen=True)
class Leaving:
    """What the action sends for the step `note_maintenance`: the reason, user and time."""

    marker: Mapping[str, Any]


def lock(node: Node, check_mode: bool) -> Result:
    """Take the node's lock for this run, and mark the server's state folder as this host's."""
    if not check_mode:
        Progress(node.as_it_runs()).lock(node.settings.read(Locking))
        server_folder.claim(node.store, node.call.name)
    return {}


def check_lock(node: Node, check_mode: bool) -> Result:
    """Fail if another run has taken this run's lock."""
    Progress(node).check_lock()
    return {}


def last_look(node: Node, check_mode: bool) -> Result:
    """At the end of the run, fail unless the node still runs its last good release."""
    return status.status(replace(node, target=Goal.LAST_GOOD))


def unlock(node: Node, check_mode: bool) -> Result:
    """If this run holds the lock, store the fleet's probe results on the node and release the lock."""
    progress = Progress(node)
    if progress.is_ours() and not check_mode:
        fleet_notes.keep_probes(node)
        progress.unlock()
    return {}


def note_drain(node: Node, check_mode: bool) -> Result:
    """Store the node's states in its balancers, and have the server end kept connections."""
    progress = Progress(node)
    if not check_mode:
        drain = node.settings.read(Draining)
        with working(node, "drain"):
            progress.note_drain(drain.balancer_now, drain.afresh, drain.changes_release)
            idle.announce(node)
    return {"balancer_before": progress.balancer(), "maintenance": progress.record().maintenance}


def wait_until_idle(node: Node, check_mode: bool) -> Result:
    """Wait for the server's requests to end, and return how many are still open."""
    if check_mode:
        return {"open_requests": None}
    options = node.settings.read(Waiting)
    left = idle.wait(node, options.spent, options.connections, options.drained)
    Progress(node).check_lock()
    return {"open_requests": left}


def ask_old_server(node: Node, check_mode: bool) -> Result:
    """Ask the running server for its answers, with which the gate will compare the new one's."""
    from . import old_release  # imported late, like `smoke` below, so that other calls needn't compile the gate's code

    if check_mode:
        return CHECK_MODE_SKIP
    with working(node, "drain"):
        return {"msg": old_release.ask_its_server(node.as_it_runs())}


def stop(node: Node, check_mode: bool) -> Result:
    """Stop the server, if one runs."""
    with working(node, "stop", check_mode):
        return {"changed": service.stop(node, check_mode)}


def patch(node: Node, check_mode: bool) -> Result:
    """Apply the wanted patches, unless another server runs from the files that would change."""
    with working(node, "patch", check_mode):
        sharing.check_none_would_be_changed(node)
        return patching.patch(node, check_mode)


def try_kernels(node: Node, check_mode: bool) -> Result:
    """Probe the kernels unless the last probe is still valid, and return the verdicts."""
    with working(node, "probe", check_mode):
        needed = node.needs_probe()
        record = probe.probe(node) if needed and not check_mode else ProbeRecord.read(node.store)
        return {"changed": needed, "checks": record.checks, "contests": record.contests(), "hung": node.runtime.hung()}


def start(node: Node, check_mode: bool) -> Result:
    """Start the server. Both the result and a failure say, in `runs_last_good`, whether it is the last good release."""
    with working(node, "start", check_mode):
        if node.release_to_restore and not check_mode:
            probe.restore(node, node.release_to_restore)
        release_info = {"runs_last_good": node.call.locked and node.has_last_good()}
        try:
            return {"changed": service.start(node, check_mode), "remarks": node.not_restored(), **release_info}
        except Failure as failure:
            failure.details.update(release_info)
            raise


def gate(node: Node, check_mode: bool) -> Result:
    """Run the gate on the drained server, and store a pass on the node. Raise `Failure` if it doesn't pass.

    There is one exception. If the only fault of a comparison's candidate is that it differs from the old release, it
    must still be measured. So its findings are returned, and no pass is stored: it can't become the last good release.

    In stored state and in reports, this step is called `smoke`.
    """
    from . import smoke

    if check_mode:
        return CHECK_MODE_SKIP
    with working(node, "smoke"):
        progress = Progress(node)
        full_gate = not progress.trusts_the_release()
        if full_gate and (stored_release := node.kept_release()):
            # The node has passed on this release before. If it fails now, a rollback to it needs the full gate too.
            progress.mark_unproven(stored_release)
        progress.note("smoke", passed=None)
        try:
            result = smoke.verify(node, drained=True)
        except Failure as failure:
            is_the_candidate = node.traits.compares and node.target is Goal.INVENTORY
            if not (is_the_candidate and failure.details.get("only_differs")):
                raise
            return {"gate": failure.details["gate"], "full_gate": full_gate}  # no pass is stored
        observed = {key: result[key] for key in ("prefill", "decode", "baseline") if key in result}
        progress.note("smoke", passed={**result["smoke"], **observed})
        return {**result, "full_gate": full_gate}


def light_smoke(node: Node, check_mode: bool) -> Result:
    """Run the smoke test on a server that is in service. A node in maintenance gets no request."""
    from . import smoke

    if check_mode:
        return CHECK_MODE_SKIP
    if maintenance := Progress(node).record().maintenance:
        return {"maintenance": maintenance, "msg": "A node in maintenance gets no request."}
    return smoke.verify(node.as_it_runs(), drained=False)


def note_weights(node: Node, check_mode: bool) -> Result:
    """Store or remove the balancers' usual weights, so that a later run can restore them after a killed soak."""
    Progress(node).check_lock()
    fleet_notes.keep_weights(node)
    return {}


def begin_return(node: Node, check_mode: bool) -> Result:
    """Return the states that the node had in its balancers before its drain."""
    with working(node, "return", check_mode):
        return {"balancer_before": Progress(node).balancer()}


def end_return(node: Node, check_mode: bool) -> Result:
    """Note that the node is back in its balancers."""
    if not check_mode:
        with working(node, "returned"):
            Progress(node).note_return()
    return {}


def keep_release(node: Node, check_mode: bool) -> Result:
    """End the node's rollout, and store the release that passed the gate as the last good one."""
    with working(node, "done"):
        Progress(node).finish()
    return {}


def note_maintenance(node: Node, check_mode: bool) -> Result:
    """Store that the node is in maintenance."""
    marker = node.settings.read(Leaving).marker
    with working(node, "aside"):
        Progress(node).set_aside(marker)
    return {"changed": True, "maintenance": marker, "port": node.present.last_launch().port}


OPERATIONS: dict[Step, Callable[[Node, bool], Result]] = {
    Step.LOCK: lock,
    Step.NOTE_DRAIN: note_drain,
    Step.IDLE: wait_until_idle,
    Step.ASK_OLD_SERVER: ask_old_server,
    Step.STOP: stop,
    Step.PATCH: patch,
    Step.PROBE: try_kernels,
    Step.START: start,
    Step.GATE: gate,
    Step.CHECK_LOCK: check_lock,
    Step.NOTE_WEIGHTS: note_weights,
    Step.BEGIN_RETURN: begin_return,
    Step.END_RETURN: end_return,
    Step.SMOKE: light_smoke,
    Step.KEEP_RELEASE: keep_release,
    Step.NOTE_MAINTENANCE: note_maintenance,
    Step.LAST_LOOK: last_look,
    Step.UNINSTALL: uninstall.uninstall,
    Step.UNLOCK: unlock,
}


def perform(node: Node, steps: Sequence[Step], check_mode: bool) -> list[Result]:
    """Run the steps in order, and return the result of each. After a failure, all but `unlock` are skipped."""
    results: list[Result] = []
    for step in steps:
        if step is not Step.UNLOCK and any(result.get("failed") for result in results):
            continue
        waiting.begin(step.value)
        results.append({**_run_step(node, step, check_mode), "step": step.value})
    return results


def _run_step(node: Node, step: Step, check_mode: bool) -> Result:
    """Run one step, and return its result, also if it fails."""
    goal = node.target if step in STEPS_WITH_A_GOAL else Goal.INVENTORY
    fresh = replace(node, target=goal)  # a copy has no cached properties, which an earlier step may have outdated
    return attempt(fresh, lambda _: OPERATIONS[step](fresh, check_mode), stores=not check_mode)
