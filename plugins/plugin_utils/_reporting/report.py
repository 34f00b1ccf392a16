"""A run's report, from the records in its ledger."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base import disk
from ...module_utils._base.store import Store
from .page import document

SCHEMA = 1
_FIELDS = (
    *("generation", "patches", "installs", "plan", "checks", "prefill", "smoke", "before", "balancer", "steps"),
    *("files", "drift", "lost", "notes", "findings", "traits"),
)
_NO_PREFILL = {"path": "unknown", "kernel": "", "reason": "not smoked in this run", "ranks": []}


def _outcome(record: Mapping[str, Any], check_mode: bool) -> tuple[str, str]:
    error, pending = record.get("error"), record.get("plan", {}).get("pending")
    if error:
        after = f"\nThe rollback failed too: {record['rollback_error']}" if "rollback_error" in record else ""
        stranded = "The node is out of service. " if record.get("drained") else ""
        refused = error["kind"] == "refusal" and not record.get("begun")
        outcome = "unreachable" if error["kind"] == "unreachable" else "refused" if refused else "failed"
        rolled_back = record.get("done") == "last_good"
        return "rolled_back" if rolled_back else outcome, f"{stranded}{error['message']}{after}"
    if pending and not record.get("done"):
        if record.get("begun"):
            return "failed", "The run ended in the middle of this node's upgrade. Run the same command to resume."
        return "not_reached", "; ".join(record["plan"]["reasons"])
    if not record:
        return "not_reached", ""
    if not (pending or record.get("changed")):
        return "unchanged", ""
    if check_mode:
        return "not_reached", "would change"
    return "rolled_back" if record.get("done") == "rollback" else "upgraded", ""


def _urgency(record: Mapping[str, Any], node: Mapping[str, Any]) -> int | None:
    """None for a node that needs no attention. Those left out of service come first."""
    if "error" not in record and node["outcome"] != "failed":
        return None
    return (
        0 if record.get("drained") else 1 + ["failed", "unreachable", "rolled_back", "refused"].index(node["outcome"])
    )


def build(
    run: str,
    started: float,
    records: Mapping[str, Mapping[str, Any]],
    waves: Sequence[Sequence[str]] = (),
    halted: str = "",
    check_mode: bool = False,
) -> dict[str, Any]:
    wave_of = {name: number for number, wave in enumerate(waves, 1) for name in wave}
    nodes: dict[str, Any] = {}
    for name, record in records.items():
        outcome, message = _outcome(record, check_mode)
        found = {key: record[key] for key in _FIELDS if key in record}
        blank = {"generation": None, "patches": {}, "prefill": _NO_PREFILL}
        nodes[name] = {"outcome": outcome, "message": message, "wave": wave_of.get(name), **blank, **found}
    urgent = {name: rank for name in nodes if (rank := _urgency(records[name], nodes[name])) is not None}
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


def _json(value: object, levels: int, margin: str = "") -> str:
    """Indent only the outer levels. With `indent`, json.dumps is several times slower, and its text twice as long."""
    if not (levels and value and isinstance(value, dict)):
        return json.dumps(value)
    inner = f"{margin}  "
    lines = ",\n".join(f"{inner}{json.dumps(key)}: {_json(each, levels - 1, inner)}" for key, each in value.items())
    return f"{{\n{lines}\n{margin}}}"


def write(report: Mapping[str, Any], folder: Path) -> Path:
    """Write the JSON and the page, and return the JSON's kept copy. An audit replaces the last audit, and no more."""
    names = ["audit"] if report["audit"] else [report["run"], "latest"]
    texts = {"json": _json(report, levels=3), "html": document.render(report)}
    with Store(folder).locked():
        for suffix, text in texts.items():
            data = f"{text}\n".encode(errors="backslashreplace")
            for name in names:
                disk.save(folder / f"{name}.{suffix}", data, 0o644)
    return folder / f"{names[0]}.json"
