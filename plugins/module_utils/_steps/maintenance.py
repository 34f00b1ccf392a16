"""The plan for a node that is to stop for maintenance, or that the job leaves alone.

Unlike the full plan, it must work even if the node's files are damaged.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from .._base.errors import Refusal
from .._base.jobs import InMaintenance, Traits
from .node import Node
from .progress import Progress, RolloutRecord


@dataclass(frozen=True)
class MaintenanceSettings:
    maintenance_reason: str | None


def needs_full_plan(traits: Traits, record: RolloutRecord) -> bool:
    """Return whether the node's files and server must be examined.

    They needn't be if the node is to stop, or if the job leaves it alone. A node in maintenance is refused if the job
    can't run on one.
    """
    if traits.ends_stopped:
        return False
    if traits.in_maintenance is InMaintenance.RETURNS:  # this job works only on nodes that are out of service
        return bool(record.maintenance or record.step)
    if record.maintenance and traits.in_maintenance is InMaintenance.REFUSED:
        raise Refusal("The node is in maintenance. Bring it back first, with -e bi100_maintenance=false.")
    return not record.maintenance


def survey(node: Node) -> dict[str, Any]:
    """Return the node's plan, with no change to its files, and without needing them to be readable."""
    record = Progress(node).record()
    service = node.present
    process = service.listener()
    stops = node.traits.ends_stopped
    reasons = _reasons(node, bool(process)) if stops else []
    healthy = bool(process) and service.last_client().healthy()
    files: dict[str, Any] = {"generation": None, "patches": {}}
    with contextlib.suppress(Refusal):
        plan = node.as_it_runs().plan
        files = {"generation": plan.current, "patches": plan.committed_statuses}
    unchanged = {**files, "previous_generation": files["generation"], "files": [], "drift": [], "lost": []}
    return {
        **files,
        "plan": {
            **unchanged,
            "pending": bool(reasons),
            "restart": False,
            "reasons": reasons,
            "notes": [],
            "settings": [],
            "basis": {},
        },
        "serving": healthy and not record.maintenance,
        "resumed": stops and bool(record.step or record.maintenance),
        "ends_without_server": stops,
        "port": service.last_launch().port,
    }


def _reasons(node: Node, runs: bool) -> list[str]:
    """Return why the node must be stopped, or refuse a server that we can't or may not stop.

    The list is empty if the node is already stopped for a maintenance with the same reason.
    """
    reason = node.settings.read(MaintenanceSettings).maintenance_reason
    record = Progress(node).record()
    service = node.service if node.declared.blank else node.present
    if not (service.launch.managed or service.last_launch().managed):
        raise Refusal("The settings name no server that could be stopped. Set bi100_service_command.")
    # Only the process matters here, so no generation or commit time is passed.
    service.check_may_stop(service.observe(disk_generation="", written_at=0), node.place.settings.service_take_over)
    same_maintenance = record.maintenance and record.maintenance["reason"] == reason
    if same_maintenance and not runs and not record.step:
        return []
    return [f"it goes into maintenance: {reason}"]
