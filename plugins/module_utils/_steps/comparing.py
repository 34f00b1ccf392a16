"""Plan a comparison of a node's last good release with the inventory's release, the candidate. Reads only."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any

from .._base.errors import Failure, Refusal
from .._base.procs import Process
from .._base.vocabulary import Goal
from .._measuring.work import Pace
from . import baselines, measuring, plan
from .node import Node
from .progress import Progress
from .request import Result

_DEFAULT_MAX_TOKENS = 2048
_USUAL_CLIENTS = 256


@dataclass(frozen=True)
class WorkloadSettings:
    """The setting that names the user's file of requests."""

    workload: str | None


def survey(candidate: Node, planned: Result) -> Result:
    """Return the candidate's plan, `planned`, extended for a comparison. Refuse a node that can't be compared.

    The added key `takes` has what the controller needs to size the workload: the longest request that both releases
    accept, the number of concurrent clients, and the old release's speed.
    """
    old = replace(candidate, target=Goal.LAST_GOOD)
    if not candidate.launch.managed:
        raise Refusal("The settings name no server that could be compared. Set bi100_service_command.")
    if not old.launch.managed:
        raise Refusal("No release has served on this node, so there is none to compare with. Run site.yml.")
    if not (measuring.generates(old) and measuring.generates(candidate)):
        raise Refusal(measuring.GENERATES_NOTHING)
    was_interrupted = bool(Progress(old).step())
    way_back = plan.survey(old, restarts=False)
    if way_back["plan"]["reasons"] and not was_interrupted:
        reasons = "; ".join(way_back["plan"]["reasons"])
        raise Refusal(f"The node doesn't run its last good release, to which it would return: {reasons}. Run site.yml.")
    server = old.running().process
    if server and not was_interrupted:
        _check_takes_long_prompts(old, server)
    if baselines.model_changed(candidate, server):
        raise Refusal("The model's files have changed, and a restart would load them. Run site.yml, which judges them.")
    if server and candidate.settings.read(WorkloadSettings).workload:
        _check_logs_keep_no_prompts(old, candidate, server)
    sharing: Result = {key: way_back[key] for key in ("other_servers", "processes") if key in way_back}
    takes = {
        "limit": min(_max_request_tokens(old), _max_request_tokens(candidate)),
        "clients": max(_max_concurrent_requests(old), _max_concurrent_requests(candidate)),
        "pace": asdict(_pace(old)),
        "is_one_release": candidate.wants_last_good() and not candidate.needs_probe(),
    }
    return {**planned, **sharing, "takes": takes}


def _check_takes_long_prompts(old: Node, server: Process) -> None:
    """Refuse a running release that has a known fault which a long prompt would trigger."""
    unsafe_because = measuring.find_unsafe_requests(measuring.gate_session(old, server)).long_prompt
    if unsafe_because:
        raise Refusal(f"The running release can't be measured: {unsafe_because}. Roll out that patch first.")


def _check_logs_keep_no_prompts(old: Node, candidate: Node, server: Process) -> None:
    """Refuse if either release would write the workload's prompts to a log that can't be erased."""
    if remedy := measuring.how_to_silence(old, server):
        remedy += ", and roll out that change alone first, with site.yml"
        raise Refusal(measuring.keeps_prompts("the running release", remedy))
    if remedy := measuring.how_to_silence(candidate, server):
        raise Refusal(measuring.keeps_prompts("the candidate", remedy))


def _max_request_tokens(node: Node) -> int:
    """Return the most tokens that the node's release takes in one request."""
    if node.facts:
        return node.facts.shapes.max_model_len
    if given := _numeric_option(node, "max_model_len", "context_length"):
        return given
    with contextlib.suppress(Failure, LookupError, TypeError):
        return int(node.service.client.json("/v1/models")["data"][0]["max_model_len"])
    return _DEFAULT_MAX_TOKENS


def _max_concurrent_requests(node: Node) -> int:
    """Return how many requests the node's release runs at once."""
    return min(_numeric_option(node, "max_num_seqs", "max_running_requests") or _USUAL_CLIENTS, _USUAL_CLIENTS)


def _numeric_option(node: Node, *names: str) -> int | None:
    """Return the number that the server's command gives for one of these options."""
    options = node.answer.read_options(measuring.server_words(node))
    values = (options.sizes.get(name, "") for name in names if options)
    return next((int(value) for value in values if value.isdecimal()), None)


def _pace(old: Node) -> Pace:
    """Return the speed that the old release showed at its gate. Figures that weren't recorded keep their defaults."""
    baseline = baselines.of(old.releases.last_good)
    known: dict[str, Any] = {}
    if baseline.first_token_s:
        known["prompt_tokens"], known["first_token_s"] = max(baseline.first_token_s.items())
    if baseline.token_s:
        known["token_s"] = min(baseline.token_s.values())
    return Pace(**known)
