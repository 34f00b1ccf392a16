"""What tells one job from another. Every rule of a rollout reads these traits, and none names a job."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .vocabulary import Goal, Job, OutcomeWord


class Absent(Enum):
    """What a job does with a node that is in maintenance."""

    STAYS = auto()
    REFUSED = auto()
    RETURNS = auto()  # and the job leaves every other node alone


class Rollout(Enum):
    """How a job enters a node's history, by which `rollback.yml` goes."""

    OWN = auto()
    CATCHES_UP = auto()  # with one that the node has missed
    UNDOES = auto()
    NONE = auto()


@dataclass(frozen=True)
class Traits:
    goal: Goal
    rollout: Rollout
    outcome: OutcomeWord  # the report's word for a node that came through
    absent: Absent = Absent.STAYS
    fixed_release: str = ""  # takes the place of `bi100_rollback_to`
    restarts_because: str = ""  # it restarts a server that needs no change, and must change nothing itself
    full_gate: bool = False  # also for a release that the node has kept
    needs_history: bool = True  # without it, a node that no rollout has touched counts as being on release 0
    measures: bool = False  # the kernels are timed while the server is stopped
    compares: bool = False  # on the way it tries the inventory's release, which gets no traffic and isn't kept
    ends_stopped: bool = False  # and in maintenance
    removes_state: bool = False
    smokes_the_rest: bool = True  # the nodes that need no change get a few requests at the end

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
    Job.RETURN: Traits(Goal.INVENTORY, Rollout.CATCHES_UP, "returned", absent=Absent.RETURNS, smokes_the_rest=False),
    Job.UNINSTALL: Traits(
        Goal.ROLLBACK,
        Rollout.UNDOES,
        "uninstalled",
        absent=Absent.REFUSED,
        fixed_release="0",
        needs_history=False,
        removes_state=True,
        smokes_the_rest=False,
    ),
    Job.BENCHMARK: Traits(
        Goal.LAST_GOOD,
        Rollout.NONE,
        "unchanged",
        absent=Absent.REFUSED,
        restarts_because="its kernels are to be measured",
        measures=True,
    ),
    Job.COMPARE: Traits(
        Goal.LAST_GOOD,
        Rollout.NONE,
        "compared",
        absent=Absent.REFUSED,
        needs_history=False,
        compares=True,
    ),
}
