"""A run's report, from the records in its ledger."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base import disk
from ...module_utils._base.store import Store
from .._rollout import policy
from .._rollout.state import HostRun, NodeReport
from .page import document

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
) -> dict[str, Any]:
    wave_of = {name: number for number, wave in enumerate(waves, 1) for name in wave}
    nodes: dict[str, NodeReport] = {}
    urgent = {}
    for host in hosts:
        outcome, message = policy.outcome(host, check_mode)
        ours = NodeReport(outcome=outcome, message=message, wave=wave_of.get(host.name))
        nodes[host.name] = ours | NodeReport(generation=None, patches={}, prefill=_NO_PREFILL) | host.shown
        if host.remarks:
            nodes[host.name]["notes"] = [*host.shown.get("notes", ()), *host.remarks]
        if host.error or outcome == "failed":
            urgent[host.name] = (not host.out_of_service, _URGENCY.index(outcome))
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
        "audit": False,
        "check_mode": check_mode,
        "started": round(started, 3),
        "finished": round(time.time(), 3),
        "waves": [list(wave) for wave in waves],
        "nodes": nodes,
    }


def changed_since(folder: Path, since: float, hosts: Sequence[str]) -> list[str]:
    """Those of the hosts that a later run has upgraded, as far as the kept reports tell."""
    found: set[str] = set()
    for path in folder.glob("2*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            kept = json.loads(path.read_bytes()) if path.stat().st_mtime > since else {}
            if kept["started"] > since + 0.001 and kept["waves"]:
                found |= {name for name, node in kept["nodes"].items() if node["outcome"] == "upgraded"}
    return [name for name in hosts if name in found]


def write(report: Mapping[str, Any], folder: Path) -> Path:
    """Write the JSON and the page, and return the JSON's kept copy. An audit replaces the last audit, and no more."""
    names = ["audit"] if report["audit"] else [report["run"], "latest"]
    texts = {"json": json.dumps(report), "html": document.render(report)}
    with Store(folder).locked():
        for suffix, text in texts.items():
            data = f"{text}\n".encode(errors="backslashreplace")
            for name in names:
                disk.save(folder / f"{name}.{suffix}", data, 0o644)
    return folder / f"{names[0]}.json"
