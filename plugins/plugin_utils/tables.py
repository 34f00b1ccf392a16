"""The plan and the report as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any


def _cell(value: object) -> str:
    line = re.sub(r"[\x00-\x1f\x7f]", " ", str(value or "-").partition("\n")[0])
    return line if len(line) <= 160 else f"{line[:157]}..."


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def _notes(nodes: Mapping[str, Any]) -> list[str]:
    return sorted({note for node in nodes.values() for note in node.get("plan", {}).get("notes", ())})


def _install(install: Mapping[str, str]) -> str:
    versions = dict.fromkeys((install["was"], install["version"]))
    return f"{install['path']} {' -> '.join(versions)}"


def plan(report: Mapping[str, Any]) -> str:
    rows = []
    for name, node in report["nodes"].items():
        planned = node.get("plan", {})
        generations = dict.fromkeys(filter(None, (node["generation"], planned.get("generation"))))
        changed = [
            f"{'-' if new['state'] == 'absent' else '+'}{patch}"
            for patch, new in planned.get("patches", {}).items()
            if (new["state"] == "absent") != (node["patches"].get(patch, new)["state"] == "absent")
            and new["state"] != "not_applicable"
        ]
        why = (
            f"{node['outcome']}: {node['message']}"
            if node["outcome"] in ("refused", "unreachable")
            else node["message"]
        )
        drift = f"replaces hand edits in {', '.join(planned['drift'])}" if planned.get("drift") else ""
        patches = " ".join(changed) if len(changed) < 4 else f"{len(changed)} patches"
        rows.append(
            (
                *(name, node["wave"], "yes" if planned.get("restart") else "no", " -> ".join(generations)),
                ", ".join(map(_install, node.get("installs", {}).values())),
                "; ".join(filter(None, (why, patches, drift))) or "none",
            )
        )
    header = ("NODE", "WAVE", "RESTART", "GENERATION", "INSTALL", "CHANGES")
    return "\n".join([*_table(header, rows), *_notes(report["nodes"])])


def outcomes(report: Mapping[str, Any]) -> str:
    rows = []
    for name, node in report["nodes"].items():
        prefill, seconds = node["prefill"], node.get("smoke", {}).get("first_token_s")
        smoked = "smoke" in node
        checks = [
            f"{patch}: {check['path']}"
            for patch, check in node.get("checks", {}).items()
            if patch != "prefill_dispatch"
        ]
        reason = node["message"] or "; ".join([prefill["reason"]] * smoked + checks)
        path = smoked and prefill["path"]
        rows.append((name, node["outcome"], path, prefill["kernel"], seconds and f"{seconds * 1000:.0f} ms", reason))
    first = [f"{each['node']}: {_cell(each['message'])}" for each in report["attention"]]
    halted = [f"Halted: {report['halted']}"] if report["halted"] else []
    table = _table(("NODE", "OUTCOME", "PATH", "KERNEL", "FIRST TOKEN", "REASON"), rows)
    return "\n".join([*first, *halted, *[""] * bool(first or halted), *table])
