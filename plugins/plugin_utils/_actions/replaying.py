"""Replay a sample of `bi100_workload` on a canary: on the old server before its stop, and on the new at its gate."""

from __future__ import annotations

import secrets
from dataclasses import asdict

from ...module_utils._base.errors import Failure
from ...module_utils._base.store import fingerprint
from ...module_utils._base.vocabulary import Goal
from ...module_utils._measuring.samples import Sample
from .._comparing import replay
from .._comparing.replay import ReplayFinding
from .._rollout import undo
from .._rollout.state import Json
from . import comparing
from .action import NodeAction, Result

# Two answers may diverge at a token if the two choices' log-probabilities are within this many times
# `bi100_logprob_tolerance`. That setting limits an average over a whole answer, and is doubled for low precision.
_GAP_IN_TOLERANCES = 4


def _topic(action: NodeAction) -> str:
    """Return the ledger topic of this workload's sample, which all hosts with the same workload share."""
    return f"sample {fingerprint(action.settings['bi100_workload'])}"


def prepare(action: NodeAction) -> None:
    """Read the workload and store a sample of it, unless another host has. A mistake is so refused before any drain."""
    if not action.ledger.kept(host="", topic=_topic(action)) and (workload := comparing.site_workload(action)):
        sample = {"requests": replay.sample(workload.requests), "token_key": secrets.token_hex(16)}
        action.ledger.keep(host="", topic=_topic(action), value=sample)
    action.ledger.keep(action.host, replay.NAME, {})


def applies(action: NodeAction) -> bool:
    """Return whether the host is a canary on its way to a new release, and has a workload."""
    host = action.record
    goes_to_a_new_release = host.locked and undo.changes_release(host) and not host.error
    if not goes_to_a_new_release or host.survey.ends_without_server:
        return False
    return bool(action.settings["bi100_workload"]) and action.ledger.schedule().is_canary(host.name)


def _send(action: NodeAction, goal: Goal) -> Result:
    sample = action.ledger.kept(host="", topic=_topic(action))
    requests = [asdict(request) for request in sample["requests"]]
    work = {"requests": requests, "seconds": replay.SECONDS, "chooses": True, "token_key": sample["token_key"]}
    return action.call_with({"target": goal.value}, **work)


def _samples(result: Json) -> dict[str, Sample]:
    return {sample["name"]: Sample(**sample) for sample in result.get("turn", {}).get("samples", ())}


def ask_old_server(action: NodeAction) -> Result:
    """Send the sample to the old server, and store its replies. A failure here doesn't stop the rollout."""
    host = action.record
    if not host.serving or host.survey.resumed:
        return {"skipped": True, "msg": "No server of the last good release runs."}
    action.ledger.keep(host.name, replay.NAME, _send(action, Goal.LAST_GOOD))
    return {}


def check(action: NodeAction) -> Result:
    """Replay the sample on the new server, and return the gate's checks with this one added. Raise if it fails."""
    finding = _replay_and_judge(action)
    gate = action.record.report.get("gate", [])
    if finding.outcome == "failed" and replay.NAME in action.settings["bi100_accept"]:
        finding = ReplayFinding("not_judged", f"Accepted with bi100_accept: {finding.reason}")
    if finding.outcome == "failed":
        accept = f"To accept that, run once with -e bi100_accept={replay.NAME}."
        raise Failure(f"{replay.NAME}: {finding.reason} {accept}", code=finding.code, gate=[*gate, finding.dump()])
    return {"gate": [*gate, finding.dump()]}


def _replay_and_judge(action: NodeAction) -> ReplayFinding:
    """Send the sample to the new server, and judge its answers by the old server's."""
    old = action.ledger.kept(action.host, replay.NAME)
    if old.get("died"):
        return ReplayFinding("not_judged", "Not asked: the old server didn't survive the sample of bi100_workload.")
    new = _send(action, Goal.INVENTORY)
    if new.get("unsafe"):
        return ReplayFinding("not_judged", f"Not asked. {new['msg']}")
    if new.get("failed"):
        raise Failure(f"{replay.NAME}: {new['msg']}", code=new.get("code", Failure.usual_code))
    requests = action.ledger.kept(host="", topic=_topic(action))["requests"]
    return replay.judge(requests, _samples(old), _samples(new), _widest_gap(action))


def _widest_gap(action: NodeAction) -> float | None:
    """Return the widest gap in log-probability at which two answers may diverge, or None to compare no answers.

    Answers are compared only if the gate's `baseline` check has passed. It isn't judged for a new model.
    """
    outcomes = {check["name"]: check["outcome"] for check in action.record.report.get("gate", ())}
    if outcomes.get("baseline") != "passed":
        return None
    if action.settings["bi100_same_answers"]:
        return -1  # no gap is below zero, so even a tie may not diverge
    return float(_GAP_IN_TOLERANCES * action.settings["bi100_logprob_tolerance"])
