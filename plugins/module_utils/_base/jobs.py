"""How the jobs (rollout, rollback, restart...) differ. Other code reads these traits, and never tests a job's name."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .vocabulary import Goal, Job, OutcomeWord


class InMaintenance(Enum):
    """What a job does with a node that is in maintenance."""

    STAYS = auto()  # the node stays in maintenance
    REFUSED = auto()
    RETURNS = auto()  # the job puts the node back into service, and leaves every other node alone


class Rollout(Enum):
    """How a job is recorded in a node's history of rollouts, from which `rollback.yml` chooses what to undo."""

    OWN = auto()  # as a rollout of its own
    CATCHES_UP = auto()  # as part of a rollout that the node missed while it was in maintenance
    UNDOES = auto()  # it undoes a rollout
    NONE = auto()  # not at all


@dataclass(frozen=True)
class Traits:
    """What one job does to each node."""

    goal: Goal
    rollout: Rollout
    outcome: OutcomeWord  # the report's word for a node on which the job succeeded
    in_maintenance: InMaintenance = InMaintenance.STAYS
    fixed_release: str = ""  # the release to go back to, whatever `bi100_rollback_to` says
    restarts_because: str = ""  # if set, the job only restarts servers, and the plan gives this as the reason
    full_gate: bool = False  # run the full gate even on a release that has passed it on this node before
    needs_history: bool = True  # if False, a node that no rollout has touched counts as being on release 0
    measures: bool = False  # the kernels are timed while the server is stopped
    compares: bool = False  # it also starts and measures the inventory's release, which gets no traffic and isn't kept
    ends_stopped: bool = False  # the node ends in maintenance, with its server stopped
    removes_state: bool = False
    smokes_the_rest: bool = True  # the nodes that need no change get a smoke test at the end

    @property
    def chooses_rollout(self) -> bool:
        """Whether the run must first find out which rollout it undoes."""
        return self.rollout is Rollout.UNDOES and not self.fixed_release


TRAITS = {
    Job.ROLLOUT: Traits(Goal.INVENTORY, Rollout.OWN, "upgraded"),
    Job.ROLLBACK: Traits(Goal.ROLLBACK, Rollout.UNDOES, "rolled_back"),
    Job.RESTART: Traits(
        Goal.LAST_GOOD,
        Rollout.NONE,
        "restarted",
        restarts_because="a restart was asked for",
        full_gate=True,
        needs_history=False,
    ),
    Job.MAINTENANCE: Traits(Goal.INVENTORY, Rollout.NONE, "stopped", ends_stopped=True, smokes_the_rest=False),
    Job.RETURN: Traits(
        Goal.INVENTORY, Rollout.CATCHES_UP, "returned", in_maintenance=InMaintenance.RETURNS, smokes_the_rest=False
    ),
    Job.UNINSTALL: Traits(
        Goal.ROLLBACK,
        Rollout.UNDOES,
        "uninstalled",
        in_maintenance=InMaintenance.REFUSED,
        fixed_release="0",
        needs_history=False,
        removes_state=True,
        smokes_the_rest=False,
    ),
    Job.BENCHMARK: Traits(
        Goal.LAST_GOOD,
        Rollout.NONE,
        "unchanged",
        in_maintenance=InMaintenance.REFUSED,
        restarts_because="its kernels are to be measured",
        measures=True,
    ),
    Job.COMPARE: Traits(
        Goal.LAST_GOOD,
        Rollout.NONE,
        "compared",
        in_maintenance=InMaintenance.REFUSED,
        needs_history=False,
        compares=True,
    ),
}
