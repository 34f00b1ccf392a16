"""Make the report's entry for each pod. In a report, pods take the place of nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from ...module_utils._base.vocabulary import ErrorCode, Goal, Step
from .._rollout import outcomes
from .._rollout.outcomes import Outcome
from .._rollout.state import Json, NodeReport
from . import spec as specs
from .plan import DeploymentPlan
from .rolling import NewPod

UPGRADED = Outcome("upgraded")
ROLLED_BACK = Outcome("rolled_back")
UNJUDGED = outcomes.INTERRUPTED
_SET_BY_THE_RUN = ("outcome", "message", "code", "wave", "steps", "plan")


def _from_status(status: Json) -> NodeReport:
    """Return the part of a pod's `bi100 status` that belongs in its report."""
    known = (key for key in status if key in NodeReport.__annotations__ and key not in _SET_BY_THE_RUN)
    return cast(NodeReport, {"notes": [], **{key: status[key] for key in known}})


def _plan_for_report(plan: DeploymentPlan) -> Json:
    """Return the plan in the form that a node's report holds."""
    differences = specs.differences(plan.old, plan.new, plan.container)
    names = [difference["name"] for difference in differences]
    changing = ", ".join(names) or "the template"
    reason = "the image changes" if "image" in names else f"{changing} must change"
    return {
        "pending": True,
        "restart": plan.replaces_pods,
        "reasons": [reason],
        "settings": differences,
        "notes": plan.notes,
    }


def waiting(plan: DeploymentPlan) -> NodeReport:
    """Return the report of an old pod that the run hasn't replaced."""
    planned = _plan_for_report(plan)
    return NodeReport(plan=planned) | Outcome("not_reached", "; ".join(planned["reasons"])).shown()


def untouched() -> NodeReport:
    """Return the report of a pod that doesn't run `bi100`, and so has no status to show."""
    return _from_status(status={}) | Outcome("unchanged").shown()


def kept(status: Json, trouble: str = "") -> NodeReport:
    """Return the report of a pod that already has the wanted template."""
    if not trouble and status.get("state") != "passed":
        trouble = f"It hasn't passed the gate. {status['message']}"
    outcome = Outcome("failed", trouble, ErrorCode.FAILED) if trouble else Outcome("unchanged")
    return _from_status(status) | outcome.shown()


def new(plan: DeploymentPlan, pod: NewPod | None, outcome: Outcome) -> NodeReport:
    """Return the report of a pod that the run has started."""
    report = _from_status(pod.status if pod else {})
    if pod and pod.finished:
        times = {"started": round(pod.started, 3), "finished": round(pod.finished, 3)}
        seconds = round(pod.finished - pod.started, 3)
        report["steps"] = [{"step": Step.START.value, "target": Goal.INVENTORY.value, "seconds": seconds, **times}]
    return waiting(plan) | report | outcome.shown()


def failed(node: NodeReport, reason: str, rollback_error: str = "") -> NodeReport:
    """Return a pod's report with the outcome of a failed rollout, whose rollback may have failed too."""
    if rollback_error:
        message = outcomes.joined([reason, f"The rollback failed too: {rollback_error}"])
        return node | Outcome("failed", message, ErrorCode.FAILED).shown()
    return node | Outcome("rolled_back", outcomes.joined([reason]), ErrorCode.FAILED).shown()


def whole(message: str, refused: bool = False) -> NodeReport:
    """Return a report for the Deployment itself, for a problem that belongs to no single pod."""
    if refused:
        return Outcome("refused", message, ErrorCode.REFUSED).shown()
    return Outcome("failed", message, ErrorCode.FAILED).shown()


def noting(nodes: Mapping[str, NodeReport], notes: Sequence[str]) -> dict[str, NodeReport]:
    """Return the reports with these notes added to each."""
    return {name: node | {"notes": [*node.get("notes", ()), *notes]} for name, node in nodes.items()}
