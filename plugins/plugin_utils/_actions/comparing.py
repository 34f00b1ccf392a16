"""The controller's part in a comparison: choose the work before any drain, and keep it for each turn."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._base.errors import Refusal
from ...module_utils._base.text import first_few
from ...module_utils._measuring import work
from ...module_utils._measuring.work import Pace, TimedRequest
from .._comparing import requirement, workload
from .._comparing.workload import Workload
from .._reporting import wording
from .._rollout import cycle
from .._rollout.state import Json
from .action import NodeAction

TOPIC = "comparison"
_MOST_ROUNDS = 20
_FIRST_TURNS_PART = 0.75  # of an even share of the budget, which leaves room for a slower candidate


def site_workload(action: NodeAction) -> Workload | None:
    path = action.settings["bi100_workload"]
    return workload.read(Path(path).absolute()) if path else None


def check_settings(action: NodeAction) -> Workload | None:
    """Refuse a mistake in a comparison's settings, and return the site's workload if it has one."""
    if not 1 <= action.settings["bi100_compare_rounds"] <= _MOST_ROUNDS:
        raise Refusal(f"bi100_compare_rounds must be from 1 to {_MOST_ROUNDS}.")
    if not action.settings["bi100_compare_budget"]:
        raise Refusal("bi100_compare_budget must be more than 0 seconds.")
    requirement.read(action.settings["bi100_compare_require"])
    return site_workload(action)


def plan(action: NodeAction, own: Workload | None, takes: Json) -> list[str]:
    """Keep the work for servers that take so much, and return the plan's notes on it."""
    limit, clients = takes["limit"], takes["clients"]
    requests = [*work.crowds(limit, clients), *own.requests] if own else work.built_in(limit, clients)
    left_out = []
    if own and own.beyond_the_limit:
        sent = f"Only the first {len(own.requests):,} requests of bi100_workload are sent"
        left_out.append(f"{sent}, and not the {own.beyond_the_limit:,} after them.")
    kept = {"requests": requests, "token_key": secrets.token_hex(16), "turns": [], "left_out": left_out}
    action.ledger.keep(action.host, TOPIC, kept)
    return [*_estimate(action, requests, Pace(**takes["pace"])), *left_out]


def _estimate(action: NodeAction, requests: Sequence[TimedRequest], pace: Pace) -> list[str]:
    turns = len(cycle.turns(action.record))
    fitting, seconds = work.foreseen(requests, pace, seconds_for_turn(action, []))
    notes = [
        f"The measuring is expected to take {wording.duration(turns * seconds)}, besides {turns} starts and gates."
    ]
    reached = {request.group for request in fitting}
    if missed := list(dict.fromkeys(request.group for request in requests if request.group not in reached)):
        notes.append(f"bi100_compare_budget is expected to leave no time for {first_few(missed)}.")
    return notes


def seconds_for_turn(action: NodeAction, earlier: Sequence[Json]) -> float:
    """Return the time for the next turn. It leaves each later one as much as the first has taken."""
    budget, turns = action.settings["bi100_compare_budget"], len(cycle.turns(action.record))
    if not earlier:
        return float(_FIRST_TURNS_PART * budget / turns)
    reserved = (turns - len(earlier) - 1) * earlier[0]["seconds"]
    return float(budget - sum(turn["seconds"] for turn in earlier) - reserved)
