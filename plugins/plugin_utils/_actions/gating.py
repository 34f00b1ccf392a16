"""Pass baselines between the nodes' gates. A baseline holds the answers that a release gave.

In the ledger, the topic `gate` has a host's baseline from before this run, and `passed` the one from this run's gate.
"""

from __future__ import annotations

from .._rollout.state import Json
from . import site_tasks
from .action import NodeAction, Result


def needs_old_answers(action: NodeAction) -> bool:
    """Return whether the last good release's baseline is incomplete, so that the old server must be queried."""
    record = action.ledger.kept(action.host, "gate")
    lacks_decodes = action.settings["bi100_same_answers"] and not record.get("decodes")
    lacks_survey = is_canary(action) and not record.get("surveyed")
    lacks_faults = record.get("failed") and not record.get("faults")
    return bool(not has_answers(record) or lacks_decodes or lacks_survey or lacks_faults)


def has_answers(record: Json) -> bool:
    return bool(record.get("answers") or record.get("rows"))


def is_canary(action: NodeAction) -> bool:
    return action.ledger.schedule().is_canary(action.host)


def fleet(action: NodeAction) -> Json:
    """Return what the node's gate is told of the other nodes: the fields of `Fleet` in `_steps/smoke.py`."""
    schedule = action.ledger.schedule()
    canaries = () if is_canary(action) else tuple(filter(schedule.is_canary, schedule.hosts))
    peers = schedule.hosts or tuple(action.variables["ansible_play_hosts_all"])
    return {
        "is_canary": is_canary(action),
        "canaries": _baselines(action, canaries, "passed"),
        "peers": _baselines(action, peers, "gate"),
    }


def _baselines(action: NodeAction, hosts: tuple[str, ...], topic: str) -> dict[str, Json]:
    """Return the baselines of other hosts, one for each model. Hosts that run the wanted release come first."""
    others = [str(host) for host in hosts if host != action.host]
    by_model: dict[str, tuple[str, Json]] = {}
    for host in sorted(others, key=lambda host: action.ledger.host(host).survey.pending):
        baseline = action.ledger.kept(host, topic)
        if has_answers(baseline):
            by_model.setdefault(baseline["model"], (host, baseline))
    return dict(by_model.values())


def process_gate_result(action: NodeAction, result: Result) -> Result:
    """After a full gate, store its baseline for later waves, and add the check for bi100_gate_tasks, which run next."""
    baseline = result.pop("baseline", {})
    if result.get("full_gate"):
        if not action.record.error:  # after an error, the baseline is the rolled-back release's
            action.ledger.keep(action.host, "passed", baseline)
        result["gate"].append(site_tasks.before("gate_tasks", action.settings["bi100_gate_tasks"]))
    return result


def process_smoke_result(action: NodeAction, result: Result) -> Result:
    """Return a smoke test's result.

    On a node that this run has gated, the result keeps the gate's checks, and replaces only those that fail now.
    """
    if action.record.begun and "gate" in result:
        failed = {check["name"]: check for check in result["gate"] if check["outcome"] == "failed"}
        result["gate"] = [failed.get(check["name"], check) for check in action.record.report.get("gate", ())]
    return result
