"""A run's report, from the records in its ledger."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._rollout import policy
from .._rollout.state import HostRun, NodeReport
from .folder import write as write

SCHEMA = 1
_NO_PREFILL = {"path": "unknown", "kernel": "", "reason": "not smoked in this run", "ranks": []}
_URGENCY = ("failed", "unreachable", "rolled_back", "refused")  # after the nodes that are out of service


def build(
    run: str,
    started: float,
    hosts: Sequence[HostRun],
    waves: Sequence[Sequence[str]] = (),
    halted: str = "",
    check_mode: bool = False,
    *,
    job: str = "",
    origin: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`job` is by default that of the hosts. `origin` has the keys `by`, `inventory` and `command`."""
    wave_of = {name: number for number, wave in enumerate(waves, 1) for name in wave}
    nodes: dict[str, NodeReport] = {}
    urgent = {}
    for host in hosts:
        outcome, message = policy.outcome(host, check_mode)
        ours = NodeReport(outcome=outcome, message=message, wave=wave_of.get(host.name))
        nodes[host.name] = ours | NodeReport(generation=None, patches={}, prefill=_NO_PREFILL) | host.shown
        nodes[host.name]["out_of_service"] = _is_out(host)
        if host.remarks:
            nodes[host.name]["notes"] = [*host.shown.get("notes", ()), *host.remarks]
        if host.error or outcome == "failed":
            urgent[host.name] = (not _is_out(host), _URGENCY.index(outcome))
    attention = [
        {"node": name, "outcome": nodes[name]["outcome"], "message": nodes[name]["message"]}
        for name in sorted(urgent, key=urgent.__getitem__)
    ]
    return {
        "schema": SCHEMA,
        "attention": attention,
        "ok": not attention and not halted,
        "halted": halted,
        "run": run,
        "job": job or next((host.job for host in hosts if host.job), "rollout"),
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


def _is_out(host: HostRun) -> bool:
    """A node in maintenance is out on purpose, and is counted apart."""
    return (host.out_of_service or host.left_out) and not host.shown.get("maintenance")


def in_progress(report: Mapping[str, Any], working: Collection[str]) -> dict[str, Any]:
    """The report of a run that goes on. It is at work on the nodes in `working`, which haven't failed."""
    busy = {name: {**report["nodes"][name], "outcome": "in_progress", "message": ""} for name in working}
    attention = [each for each in report["attention"] if each["node"] not in busy]
    return {**report, "in_progress": True, "ok": False, "attention": attention, "nodes": {**report["nodes"], **busy}}


def interrupted(report: Mapping[str, Any]) -> dict[str, Any]:
    return {**report, "interrupted": True, "ok": False}


def changed_since(folder: Path, since: float, hosts: Sequence[str]) -> list[str]:
    """Those of the hosts that a later run has upgraded, as far as the kept reports tell."""
    found: set[str] = set()
    for path in folder.glob("2*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            kept = json.loads(path.read_bytes()) if path.stat().st_mtime > since else {}
            if kept["started"] > since + 0.001 and kept["waves"]:
                found |= {name for name, node in kept["nodes"].items() if node["outcome"] == "upgraded"}
    return [name for name in hosts if name in found]
