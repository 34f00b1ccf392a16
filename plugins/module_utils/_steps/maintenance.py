"""The plan for a node that is to stop, or to stay as it is. It must work whatever state the node's files are in."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from .._base.errors import Refusal
from .._base.names import MAINTENANCE, RETURN, UNINSTALL
from .node import Node
from .progress import Progress


@dataclass(frozen=True)
class MaintenanceSettings:
    maintenance_reason: str | None


def survey(node: Node) -> dict[str, Any] | None:
    """None for a node that needs the usual plan."""
    progress, job = Progress(node), node.call.job
    record = progress.record()
    if record.maintenance and job == UNINSTALL:
        raise Refusal("The node is in maintenance. Bring it back first, with -e bi100_maintenance=false.")
    if not (job == MAINTENANCE or (not (record.maintenance or record.step) if job == RETURN else record.maintenance)):
        return None
    service = node.present
    process = service.listener()
    reasons = _reasons(node, bool(process)) if job == MAINTENANCE else []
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
        "resumed": bool(record.step or record.maintenance) and job == MAINTENANCE,
        "maintenance": record.maintenance,
        "lock": progress.holder(),
        "shares": [],
    }


def _reasons(node: Node, runs: bool) -> list[str]:
    reason, noted = node.settings.read(MaintenanceSettings).maintenance_reason, Progress(node).record().maintenance
    service = node.service if node.declared.blank else node.present
    if not (service.launch.managed or service.last_launch().managed):
        raise Refusal("The settings name no server that could be stopped. Set bi100_service_command.")
    service.check_may_stop(service.observe("", 0), node.place.settings.service_take_over)
    return [f"it goes into maintenance: {reason}"] if runs or not noted or noted["reason"] != reason else []
