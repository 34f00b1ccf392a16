"""Whether a node's last good release can be compared with the inventory's, and what both of them take. Reads only."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any

from .._base.errors import Failure, Refusal
from .._base.vocabulary import Goal
from .._measuring.work import Pace
from . import baselines, measuring, plan
from .node import Node
from .progress import Progress
from .request import Result

_USUAL_LIMIT, _USUAL_CLIENTS = 2048, 256


@dataclass(frozen=True)
class WorkloadSettings:
    workload: str | None


def survey(candidate: Node, planned: Result) -> Result:
    """Return the plan for the candidate, with what the way back to the last good release adds to it."""
    old = replace(candidate, target=Goal.LAST_GOOD)
    if not candidate.launch.managed:
        raise Refusal("The settings name no server that could be compared. Set bi100_service_command.")
    if not old.launch.managed:
        raise Refusal("No release has served on this node, so there is none to compare with. Run site.yml.")
    baseline = baselines.of(old.releases.last_good)
    if baseline.has_answered and not baseline.answers:
        raise Refusal("The server generates no text, and a comparison times nothing else.")
    way_back = plan.survey(old, restarts=False)
    if way_back["plan"]["reasons"] and not Progress(old).step():
        reasons = "; ".join(way_back["plan"]["reasons"])
        raise Refusal(f"The node doesn't run its last good release, to which it would return: {reasons}. Run site.yml.")
    server = old.running().process
    if server and not Progress(old).step() and (bar := measuring.bars(measuring.gate_session(old, server)).long_prompt):
        raise Refusal(f"The running release can't be measured: {bar}. Roll out that patch first.")
    if baselines.model_changed(candidate, server):
        raise Refusal("The model's files have changed, and a restart would load them. Run site.yml, which judges them.")
    has_own_workload = bool(candidate.settings.read(WorkloadSettings).workload)
    if has_own_workload and server and any(measuring.would_keep_prompts(node, server) for node in (old, candidate)):
        raise Refusal(measuring.KEEPS_PROMPTS)
    sharing: Result = {key: way_back[key] for key in ("other_servers", "processes") if key in way_back}
    takes = {
        "limit": min(_limit(old), _limit(candidate)),
        "clients": max(_clients(old), _clients(candidate)),
        "pace": asdict(_pace(old)),
    }
    return {**planned, **sharing, "takes": takes}


def _limit(node: Node) -> int:
    if node.facts:
        return node.facts.shapes.max_model_len
    if given := _size(node, "max_model_len", "context_length"):
        return given
    with contextlib.suppress(Failure, LookupError, TypeError):
        return int(node.service.client.json("/v1/models")["data"][0]["max_model_len"])
    return _USUAL_LIMIT


def _clients(node: Node) -> int:
    return min(_size(node, "max_num_seqs", "max_running_requests") or _USUAL_CLIENTS, _USUAL_CLIENTS)


def _size(node: Node, *names: str) -> int | None:
    """Return the number that the server's command gives for one of these options."""
    options = node.answer.read_options(measuring.server_words(node))
    values = (options.sizes.get(name, "") for name in names if options)
    return next((int(value) for value in values if value.isdecimal()), None)


def _pace(old: Node) -> Pace:
    """Return the pace that the release showed at its gate, as far as it did."""
    baseline = baselines.of(old.releases.last_good)
    known: dict[str, Any] = {}
    if baseline.first_token_s:
        known["prompt_tokens"], known["first_token_s"] = max(baseline.first_token_s.items())
    if baseline.token_s:
        known["token_s"] = min(baseline.token_s.values())
    return Pace(**known)
