"""A run's report, from what is known of its nodes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._base.vocabulary import ErrorCode
from .._rollout import outcomes
from .._rollout.state import Error, HostRun, NodeReport
from .stored import SCHEMA

DEPLOYMENT = "kubernetes"  # the `job` of a run that rolls pods
_NO_PREFILL = {"path": "unknown", "kernel": "", "reason": "not examined in this run", "ranks": []}
_URGENCY = ("failed", "unreachable", "rolled_back", "refused")  # after the nodes that are out of service


def of_host(host: HostRun, check_mode: bool) -> NodeReport:
    """Return a host's part of the report. A node in maintenance is out on purpose, so it isn't `out_of_service`."""
    is_out = (host.out_of_service or host.left_out) and not host.report.get("maintenance")
    node = host.report | outcomes.of(host, check_mode).shown() | {"out_of_service": is_out}
    if host.remarks:
        node["notes"] = [*host.report.get("notes", ()), *host.remarks]
    return node


def of_hosts(
    run: str,
    started: float,
    hosts: Sequence[HostRun],
    waves: Sequence[Sequence[str]] = (),
    halt: Error | None = None,
    check_mode: bool = False,
    *,
    origin: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the report of a run, from the ledger's record of each host."""
    nodes = {host.name: of_host(host, check_mode) for host in hosts}
    return build(run, started, nodes, waves, halt, check_mode, job=hosts[0].job.value, origin=origin)


def build(
    run: str,
    started: float,
    node_reports: Mapping[str, NodeReport],
    waves: Sequence[Sequence[str]],
    halt: Error | None,
    check_mode: bool,
    *,
    job: str,
    origin: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the report. Each node must have its outcome, and `origin` has the keys `by`, `inventory` and `command`."""
    wave_of = {name: number for number, wave in enumerate(waves, 1) for name in wave}
    blank = NodeReport(generation=None, patches={}, prefill=_NO_PREFILL, out_of_service=False)
    nodes = {name: blank | node | {"wave": wave_of.get(name)} for name, node in node_reports.items()}
    order = sorted((name for name in nodes if nodes[name]["code"]), key=lambda name: _urgency(nodes[name]))
    attention = [{"node": name, "outcome": nodes[name]["outcome"], "message": nodes[name]["message"]} for name in order]
    return {
        "schema": SCHEMA,
        "attention": attention,
        "ok": not attention and not halt,
        "halted": halt.message if halt else "",
        "halted_code": halt.code.value if halt else None,
        "run": run,
        "job": job,
        **(origin or {}),
        "in_progress": False,
        "interrupted": False,
        "audit": False,
        "check_mode": check_mode,
        "started": round(started, 3),
        "finished": round(time.time(), 3),
        "waves": [list(wave) for wave in waves],
        "nodes": nodes,
    }


def _urgency(node: NodeReport) -> tuple[bool, int]:
    """Return a sort key that puts nodes that are out of service first, and then follows `_URGENCY`."""
    return not node["out_of_service"], _URGENCY.index(node["outcome"])


def in_progress(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the report as it should look while the run is still going.

    A node that is halfway through its cycle has the code `interrupted`. Here it gets the outcome `in_progress` instead.
    """
    working = [name for name, node in report["nodes"].items() if node["code"] == ErrorCode.INTERRUPTED]
    busy = {name: {**report["nodes"][name], "outcome": "in_progress", "message": "", "code": None} for name in working}
    attention = [entry for entry in report["attention"] if entry["node"] not in busy]
    return {**report, "in_progress": True, "ok": False, "attention": attention, "nodes": {**report["nodes"], **busy}}


def interrupted(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the report, marked as that of a run whose controller stopped before the end."""
    return {**report, "interrupted": True, "ok": False}
