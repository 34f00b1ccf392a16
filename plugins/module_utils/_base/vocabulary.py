"""The words by which the controller, the nodes and the reports name things. Their values are stored and reported."""

from __future__ import annotations

from enum import Enum
from typing import Literal

# What became of a node, as a report says it.
OutcomeWord = Literal[
    "unchanged",
    "upgraded",
    "restarted",
    "stopped",
    "returned",
    "uninstalled",
    "compared",
    "rolled_back",
    "refused",
    "failed",
    "unreachable",
    "not_reached",
    "in_progress",
]


class Word(str, Enum):
    """An enum whose members print and serialise as their plain values."""

    def __str__(self) -> str:
        return str(self.value)


class Job(Word):
    """What a run does to its nodes. `jobs.py` has the traits of each."""

    ROLLOUT = "rollout"
    ROLLBACK = "rollback"
    RESTART = "restart"
    MAINTENANCE = "maintenance"
    RETURN = "return"
    UNINSTALL = "uninstall"
    BENCHMARK = "benchmark"
    COMPARE = "compare"


class Goal(Word):
    """The release that a step works towards, which modules take as `target`."""

    INVENTORY = "inventory"
    LAST_GOOD = "last_good"
    ROLLBACK = "rollback"  # the one that `bi100_rollback_to` names


class Step(Word):
    """One thing that a run does to a node. A remote call performs one step or several."""

    RECALL_PAST = "node_info"
    PLAN = "plan_info"
    READ_BALANCER = "balancer"
    LOCK = "progress lock"
    NOTE_DRAIN = "progress drain"
    TAKE_OUT = "balancer drained"
    IDLE = "idle"
    ASK_OLD_SERVER = "smoke baseline"
    HOLD_OUT = "balancer held"
    STOP = "service stopped"
    MEASURE = "benchmark"
    PATCH = "patches"
    PROBE = "probe"
    START = "service started"
    GATE = "gate"
    TIME_WORKLOAD = "workload"
    CHECK_LOCK = "progress held"
    NOTE_WEIGHTS = "progress weights"
    WEIGH = "soak weights"
    BEGIN_RETURN = "progress return"
    PUT_BACK = "balancer restored"
    END_RETURN = "progress returned"
    SOAK = "soak watched"
    SMOKE = "smoke"
    KEEP_RELEASE = "progress done"
    NOTE_MAINTENANCE = "progress aside"
    LAST_LOOK = "last look"
    UNINSTALL = "uninstall"
    UNLOCK = "progress unlock"
    OTHER = "other"  # a module that has no part in a rollout, such as the audit's


# The steps that need a `Goal`. The others act on the server as it is now, whichever release it is going to.
STEPS_WITH_A_GOAL = frozenset(
    (Step.LOCK, Step.PATCH, Step.START, Step.GATE, Step.SMOKE, Step.KEEP_RELEASE, Step.UNINSTALL)
)


class Gap(Word):
    """How much it matters that a check of the gate gave no verdict."""

    UNUSUAL = "unusual"  # the check is normally judged, so the node passed with less proof than usual
    USUAL = "usual"  # expected in this situation: for example, the canary has no earlier node to be compared with
    NOT_CONFIGURED = "not_configured"  # it is about a feature that the server or the inventory doesn't have


class ErrorCode(Word):
    """Why a step failed or a run halted. Programs decide by this, and people read the message beside it."""

    FAILED = "failed"  # no other code fits
    REFUSED = "refused"  # no other code fits, and nothing was changed
    WRONG_SETTINGS = "wrong_settings"
    UNREACHABLE = "unreachable"
    INTERRUPTED = "interrupted"
    LOCKED = "locked"
    LOCK_LOST = "lock_lost"
    PLAN_OUTDATED = "plan_outdated"
    HAND_EDITS = "hand_edits"
    WEDGED_CARD = "wedged_card"
    OTHER_ANSWERS = "other_answers"
    BELOW_FLOOR = "below_floor"
    SHARED_INSTALL = "shared_install"
    RENAMED = "renamed"
    NOT_AS_REQUIRED = "not_as_required"  # the candidate of a comparison misses `bi100_compare_require`
