"""The controller's part in a comparison: choose the requests before any drain, and store them for each turn.

A turn is one measurement of one release. The old release and the candidate take turns.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._base.errors import Failure, Refusal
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
# The first turn gets this fraction of an even share of the budget, which leaves time for a slower candidate.
_FIRST_TURNS_PART = 0.75
# This fraction of a turn is counted on for the user's single requests. The rest is for concurrent bursts.
_SINGLES_PART = 0.6


def site_workload(action: NodeAction) -> Workload | None:
    """Return the user's requests from bi100_workload, or None if that isn't set."""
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
    """Choose the comparison's requests, store them in the ledger, and return notes for the plan.

    `own` is the user's workload, if any. `takes` has the limits and the speed that the node's plan reported.
    """
    pace = Pace(**takes["pace"])
    if own:
        fitting, _ = work.foreseen(own.requests, pace, _SINGLES_PART * seconds_for_turn(action, earlier=[]))
        requests = work.with_crowds(own.requests, len(fitting), takes["limit"], takes["clients"])
    else:
        requests = work.built_in(takes["limit"], takes["clients"])
    notes = []
    if takes["is_one_release"]:
        notes.append("The inventory's release is the one that runs, so it is compared with itself.")
    if own and own.beyond_the_limit:
        sent = f"Only the first {len(own.requests):,} requests of bi100_workload are sent"
        notes.append(f"{sent}, and not the {own.beyond_the_limit:,} after them.")
    kept = {"requests": requests, "token_key": secrets.token_hex(16), "turns": [], "notes": notes}
    action.ledger.keep(action.host, TOPIC, kept)
    return [*_estimate(action, requests, pace), *notes]


def _estimate(action: NodeAction, requests: Sequence[TimedRequest], pace: Pace) -> list[str]:
    """Return notes on how long the measuring should take, and on what the budget should leave out."""
    turns = len(cycle.turns(action.record))
    fitting, seconds = work.foreseen(requests, pace, seconds_for_turn(action, earlier=[]))
    notes = [
        f"The measuring is expected to take {wording.duration(turns * seconds)}, besides {turns} starts and gates."
    ]
    fitting_names = {request.name for request in fitting}
    missed = []
    for group, members in wording.grouped(requests, lambda request: request.group).items():
        left_out = [request for request in members if request.name not in fitting_names]
        if len(left_out) == len(members):
            missed.append(group)
        elif left_out and group == workload.GROUP:
            missed.append(f"{len(left_out):,} of {group}")
    if missed:
        notes.append(f"bi100_compare_budget is expected to leave no time for {first_few(missed)}.")
    return notes


def check_first_turn(requests: Sequence[TimedRequest], turn: Json) -> None:
    """Fail if the running release has answered no request, since there would be nothing to compare."""
    singles = {request.name for request in requests if request.kind != work.CROWD}
    samples = [sample for sample in turn["samples"] if sample["name"] in singles]
    if not samples:
        raise Failure("bi100_compare_budget left no time for any request, so nothing was compared. Raise it.")
    if all(sample["error"] for sample in samples):
        raise Failure(
            f"The running release answered no request, so nothing was compared. At {samples[0]['name']}, "
            f"{samples[0]['error']}. Send it that request yourself to see why: its message may quote the prompt."
        )


def seconds_for_turn(action: NodeAction, earlier: Sequence[Json]) -> float:
    """Return the seconds for the next turn, after reserving for each later turn as long as the first one took."""
    budget = action.settings["bi100_compare_budget"]
    turns = len(cycle.turns(action.record))
    if not earlier:
        return float(_FIRST_TURNS_PART * budget / turns)
    reserved = (turns - len(earlier) - 1) * earlier[0]["seconds"]
    return float(budget - sum(turn["seconds"] for turn in earlier) - reserved)
