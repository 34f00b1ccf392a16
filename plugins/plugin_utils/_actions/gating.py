"""What the gate on one node needs to know of the others, and leaves for them."""

from __future__ import annotations

from .._rollout.state import Json
from . import site_tasks
from .action import NodeAction, Result


def needs_old_answers(action: NodeAction) -> bool:
    record = action.ledger.kept(action.host, "gate")
    lacks_decodes = action.settings["bi100_same_answers"] and not record.get("decodes")
    return not record.get("answers") or lacks_decodes


def fleet(action: NodeAction) -> Json:
    """Return the fields of the node's `Fleet`."""
    schedule = action.ledger.schedule()
    is_canary = schedule.is_canary(action.host)
    canaries = () if is_canary else tuple(filter(schedule.is_canary, schedule.hosts))
    peers = schedule.hosts or tuple(action.variables["ansible_play_hosts_all"])
    return {
        "is_canary": is_canary,
        "canaries": _baselines(action, canaries, "passed"),
        "peers": _baselines(action, peers, "gate"),
    }


def _baselines(action: NodeAction, hosts: tuple[str, ...], topic: str) -> dict[str, Json]:
    """Of other hosts, one for each model. Those that already run the wanted release come first."""
    others = [str(host) for host in hosts if host != action.host]
    found: dict[str, tuple[str, Json]] = {}
    for host in sorted(others, key=lambda host: action.ledger.host(host).survey.pending):
        baseline = action.ledger.kept(host, topic)
        if baseline.get("answers"):
            found.setdefault(baseline["model"], (host, baseline))
    return dict(found.values())


def after_gate(action: NodeAction, result: Result) -> Result:
    """Keep a passed gate's answers for later waves. The site's own tasks are still to come."""
    baseline = result.pop("baseline", {})
    if result.get("full_gate"):
        if not action.record.error:  # or they are those of the release that it went back to
            action.ledger.keep(action.host, "passed", baseline)
        result["gate"].append(site_tasks.before("gate_tasks", action.settings["bi100_gate_tasks"]))
    return result


def after_smoke(action: NodeAction, result: Result) -> Result:
    """After a soak, what the gate found stays in the report, unless it fails now."""
    if action.record.begun and "gate" in result:
        failed = {each["name"]: each for each in result["gate"] if each["outcome"] == "failed"}
        result["gate"] = [failed.get(each["name"], each) for each in action.record.shown.get("gate", ())]
    return result
