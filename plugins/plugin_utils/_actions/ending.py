"""The end of a run: its last report, and the hosts that fail with it."""

from __future__ import annotations

from ...module_utils._base.text import first_few
from .._reporting import audit
from .._rollout.state import Json
from .action import Action


def last_report(action: Action, is_audit: bool) -> Json:
    """Return the report of a run that has ended. If the run never reached some nodes, mark it as halted first."""
    schedule = action.ledger.schedule()
    missed = [name for wave in schedule.waves for name in wave if not action.ledger.host(name).begun]
    if schedule.go and missed:
        action.ledger.halt(f"The run never came to {first_few(missed)}.")
    report = action.report()
    return audit.judge(report) if is_audit else report


def failures(action: Action, report: Json) -> dict[str, str]:
    """Return a message for each host that must fail.

    Ansible continues a playbook with the hosts that didn't fail. After maintenance.yml it may reboot them, so a halted
    maintenance also fails the hosts that it didn't reach, which still serve. Any halted run fails at least one host.
    """
    troubled = {trouble["node"]: f"{trouble['outcome']}: {trouble['message']}" for trouble in report["attention"]}
    if not report["halted"] or (troubled and not action.record.traits.ends_stopped):
        return troubled
    missed = [name for name, node in report["nodes"].items() if node["outcome"] == "not_reached"]
    return {**dict.fromkeys(missed, report["halted"]), **troubled} or {action.host: report["halted"]}
