"""A step's result, read from what its module returned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from ...module_utils._balancers.base import BalancerStatus, States
from ...module_utils._balancers.kinds import KINDS
from ...module_utils._base.past import Past
from ...module_utils._base.vocabulary import Goal, Step
from .state import Error, NodePlan, NodeReport

_REPORTED_AS = {Step.GATE: Step.SMOKE, Step.LAST_LOOK: Step.RECALL_PAST}


def reported_name(step: Step, balancer: str = "") -> str:
    """Return the step's name in a report. That of a step in a balancer begins with the balancer's kind."""
    name = _REPORTED_AS.get(step, step).value
    return name.replace(Step.READ_BALANCER.value, balancer) if balancer else name


def reported_names(step: Step) -> set[str]:
    """Return the names that the step may have in a report."""
    return {reported_name(step, kind.name) for kind in KINDS}


@dataclass(frozen=True)
class Timing:
    """A step's row in the report."""

    step: str
    target: str = Goal.INVENTORY.value
    started: float = 0
    finished: float = 0
    seconds: float | None = None  # as measured on the node


@dataclass(frozen=True)
class StepResult:
    """What one step has found or done. A field is None if the step didn't look at that. See `HostRun` for each."""

    step: Step
    timing: Timing
    error: Error | None = None
    skipped: bool = False
    changed: bool = False
    survey: NodePlan | None = None
    past: Past | None = None
    serving: bool | None = None
    taken_out: bool | None = None
    left_out: bool | None = None
    standing: BalancerStatus | None = None
    states_before_drain: States | None = None
    runs_last_good: bool = False
    remarks: tuple[str, ...] = ()
    report: NodeReport = field(default_factory=lambda: NodeReport())

    @classmethod
    def of(cls, step: Step, result: Mapping[str, Any], timing: Timing | None = None) -> StepResult:
        """Return the typed form of what a module returned for a step."""
        shown = {key: value for key, value in result.items() if key in NodeReport.__annotations__ and key != "code"}
        return cls(
            step,
            timing or Timing(reported_name(step)),
            error=Error.of(result) if result.get("failed") else None,
            skipped=bool(result.get("skipped")),
            changed=bool(result.get("changed")),
            survey=NodePlan.of(result) if "plan" in result else None,
            past=Past.load(result["past"]) if "past" in result else None,
            serving=result.get("serving"),
            taken_out=result.get("taken_out"),
            left_out=result.get("left_out"),
            standing=BalancerStatus(**result["balancer"]) if "balancer" in result else None,
            states_before_drain=result.get("balancer_before"),
            runs_last_good=bool(result.get("runs_last_good")),
            remarks=tuple(result.get("remarks", ())),
            report=cast(NodeReport, shown),
        )
