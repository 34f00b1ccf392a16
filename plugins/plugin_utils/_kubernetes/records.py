"""Pods as the hosts of a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from .._rollout.state import Error, HostRun, Json, NodeReport, Phase, Remedy, Survey
from . import spec as specs
from .plan import Plan
from .rolling import Seen

JOB = "kubernetes"
_OURS = ("outcome", "message", "wave", "steps", "plan")


def _shown(status: Json) -> NodeReport:
    known = (key for key in status if key in NodeReport.__annotations__ and key not in _OURS)
    return cast(NodeReport, {"notes": [], **{key: status[key] for key in known}})


def _planned(plan: Plan) -> Json:
    found = specs.differences(plan.old, plan.new, plan.container)
    names = [each["name"] for each in found]
    reasons = ["the image changes" if "image" in names else f"{', '.join(names) or 'the template'} must change"]
    return {"pending": True, "restart": plan.replaces_pods, "reasons": reasons, "settings": found, "notes": plan.notes}


def waiting(name: str, plan: Plan) -> HostRun:
    """An old pod that the run hasn't replaced."""
    planned = _planned(plan)
    return HostRun(name, JOB, survey=Survey(True, tuple(planned["reasons"])), shown=NodeReport(plan=planned))


def untouched(name: str) -> HostRun:
    """A pod that has none of our fields, and so nothing to say of itself."""
    return HostRun(name, JOB, shown=_shown({}))


def kept(name: str, status: Json, trouble: str = "") -> HostRun:
    """A pod that already has the wanted template."""
    if not trouble and status.get("state") != "passed":
        trouble = f"It hasn't passed the gate. {status['message']}"
    return HostRun(name, JOB, shown=_shown(status), error=Error("failure", trouble) if trouble else None)


def new(name: str, plan: Plan, seen: Seen | None, reached: str) -> HostRun:
    """`reached` is as for a host: `inventory`, `rollback`, or nothing while it has no verdict."""
    shown = _shown(seen.status if seen else {})
    if seen and seen.finished:
        times = {"started": round(seen.started, 3), "finished": round(seen.finished, 3)}
        step = {"step": "service started", "target": "inventory", "seconds": round(seen.finished - seen.started, 3)}
        shown["steps"] = [{**step, **times}]
    host = waiting(name, plan)
    return replace(host, phase=Phase.DONE if reached else Phase.RETURNED, reached=reached, shown=host.shown | shown)


def failed(host: HostRun, reason: str, rollback_error: str = "") -> HostRun:
    done = replace(host, phase=Phase.DONE, reached="last_good", remedy=Remedy.ROLL_BACK)
    return replace(done, error=Error("failure", reason), rollback_error=rollback_error)


def whole(name: str, kind: str, message: str) -> HostRun:
    """The Deployment itself, for a trouble that is no pod's."""
    return HostRun(name, JOB, error=Error(kind, message))


def noting(hosts: Sequence[HostRun], notes: Sequence[str]) -> list[HostRun]:
    return [replace(host, remarks=(*host.remarks, *notes)) for host in hosts]
