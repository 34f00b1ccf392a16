"""Pods as the nodes of a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from ...module_utils._base.vocabulary import ErrorCode, Goal, Step
from .._rollout import outcomes
from .._rollout.outcomes import Outcome
from .._rollout.state import Json, NodeReport
from . import spec as specs
from .plan import Plan
from .rolling import Seen

UPGRADED, ROLLED_BACK, UNJUDGED = Outcome("upgraded"), Outcome("rolled_back"), outcomes.INTERRUPTED
_OURS = ("outcome", "message", "code", "wave", "steps", "plan")


def _shown(status: Json) -> NodeReport:
    known = (key for key in status if key in NodeReport.__annotations__ and key not in _OURS)
    return cast(NodeReport, {"notes": [], **{key: status[key] for key in known}})


def _planned(plan: Plan) -> Json:
    found = specs.differences(plan.old, plan.new, plan.container)
    names = [each["name"] for each in found]
    reasons = ["the image changes" if "image" in names else f"{', '.join(names) or 'the template'} must change"]
    return {"pending": True, "restart": plan.replaces_pods, "reasons": reasons, "settings": found, "notes": plan.notes}


def waiting(plan: Plan) -> NodeReport:
    """An old pod that the run hasn't replaced."""
    planned = _planned(plan)
    return NodeReport(plan=planned) | Outcome("not_reached", "; ".join(planned["reasons"])).shown()


def untouched() -> NodeReport:
    """A pod that has none of our fields, and so nothing to say of itself."""
    return _shown({}) | Outcome("unchanged").shown()


def kept(status: Json, trouble: str = "") -> NodeReport:
    """A pod that already has the wanted template."""
    if not trouble and status.get("state") != "passed":
        trouble = f"It hasn't passed the gate. {status['message']}"
    outcome = Outcome("failed", trouble, ErrorCode.FAILED) if trouble else Outcome("unchanged")
    return _shown(status) | outcome.shown()


def new(plan: Plan, seen: Seen | None, outcome: Outcome) -> NodeReport:
    """A pod that the run has started."""
    shown = _shown(seen.status if seen else {})
    if seen and seen.finished:
        times = {"started": round(seen.started, 3), "finished": round(seen.finished, 3)}
        seconds = round(seen.finished - seen.started, 3)
        shown["steps"] = [{"step": Step.START.value, "target": Goal.INVENTORY.value, "seconds": seconds, **times}]
    return waiting(plan) | shown | outcome.shown()


def failed(node: NodeReport, reason: str, rollback_error: str = "") -> NodeReport:
    failures = [reason, f"The rollback failed too: {rollback_error}"] if rollback_error else [reason]
    word = "failed" if rollback_error else "rolled_back"
    return node | Outcome(word, outcomes.joined(failures), ErrorCode.FAILED).shown()


def whole(message: str, refused: bool = False) -> NodeReport:
    """The Deployment itself, for a trouble that is no pod's."""
    if refused:
        return Outcome("refused", message, ErrorCode.REFUSED).shown()
    return Outcome("failed", message, ErrorCode.FAILED).shown()


def noting(nodes: Mapping[str, NodeReport], notes: Sequence[str]) -> dict[str, NodeReport]:
    return {name: node | {"notes": [*node.get("notes", ()), *notes]} for name, node in nodes.items()}
