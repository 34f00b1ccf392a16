"""The plan and the report as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._rollout.state import NodeReport, some
from . import wording

_WIDEST_CELL = 160
_OPTIONAL = ("DECODE", "CHECKS")  # columns that are left out when they are empty


def _line(value: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value or "-").partition("\n")[0])


def _cell(value: object) -> str:
    line = _line(value)
    return line if len(line) <= _WIDEST_CELL else f"{line[: _WIDEST_CELL - 3]}..."


def table(rows: Sequence[Mapping[str, object]]) -> list[str]:
    header = [name for name in (rows[0] if rows else ()) if name not in _OPTIONAL or any(row[name] for row in rows)]
    cells = [header, *([_cell(row[name]) for name in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def paragraphs(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _changes(node: NodeReport) -> str:
    planned = node.get("plan", {})
    changed = [
        f"{'-' if new['state'] == 'absent' else '+'}{patch}"
        for patch, new in planned.get("patches", {}).items()
        if (new["state"] == "absent") != (node["patches"].get(patch, new)["state"] == "absent")
        and new["state"] != "not_applicable"
    ]
    why = f"{node['outcome']}: {node['message']}" if node["outcome"] in ("refused", "unreachable") else node["message"]
    drift = f"replaces hand edits in {', '.join(planned['drift'])}" if planned.get("drift") else ""
    patches = " ".join(changed) if len(changed) < 4 else f"{len(changed)} patches"
    return "; ".join(filter(None, (why, patches, drift))) or "none"


def _locations(nodes: Mapping[str, NodeReport]) -> list[str]:
    """Paths are long and mostly alike, so each stands once, under the table."""
    found = [(each["path"], name) for name, node in nodes.items() for each in node.get("installs", {}).values()]
    by_path = wording.grouped(found, lambda pair: pair[0])
    return [_line(f"{some([name for _, name in pairs])}: {path}") for path, pairs in by_path.items()]


def plan(report: Mapping[str, Any]) -> str:
    rows = [
        {
            "NODE": name,
            "WAVE": node["wave"],
            "RESTART": "yes" if planned.get("restart") else "no",
            "GENERATION": " -> ".join(dict.fromkeys(filter(None, (node["generation"], planned.get("generation"))))),
            "INSTALL": wording.installs(node),
            "CHANGES": _changes(node),
        }
        for name, node in report["nodes"].items()
        for planned in [node.get("plan", {})]
    ]
    return paragraphs(table(rows), _locations(report["nodes"]), [*map(_line, wording.notes(report["nodes"]))])


def _gate(nodes: Mapping[str, NodeReport]) -> list[str]:
    """Nodes on which a check passed share a row, with the first one's reason. The others share one by their reason."""
    found = [(name, *check) for name, node in nodes.items() for check in wording.gate(node)]
    alike = wording.grouped(found, lambda row: row[1:3] if row[2] == "passed" else row[1:]).values()
    return table(
        [
            {"CHECK": check, "OUTCOME": outcome, "NODES": some([row[0] for row in rows], 3), "WHY": why}
            for rows in alike
            for _, check, outcome, why in rows[:1]
        ]
    )


def _timers(nodes: Mapping[str, NodeReport]) -> list[str]:
    rows = ((name, *timer) for name, node in nodes.items() for timer in wording.timers(node))
    return table([dict(zip(("NODE", "TIMER", "CALLS", "TOTAL"), row, strict=True)) for row in rows])


def outcomes(report: Mapping[str, Any]) -> str:
    rows = [
        {
            "NODE": name,
            "OUTCOME": node["outcome"],
            "PATH": wording.observed(node) and node["prefill"]["path"],
            "KERNEL": node["prefill"]["kernel"],
            "DECODE": (decode := wording.decode(node)) and f"{decode['path']} {decode['kernel']}",
            "CHECKS": " ".join(f"{patch}={verdict}" for patch, verdict in wording.checks(node).items()),
            "FIRST TOKEN": seconds and wording.duration(seconds),
            "REASON": wording.reason(node),
        }
        for name, node in report["nodes"].items()
        for _, seconds in [wording.first_token(node)]
    ]
    first = [_line(f"{each['node']}: {wording.gist(each['message'])}") for each in report["attention"]]
    halted = [_line(f"Halted: {report['halted']}")] if report["halted"] else []
    nodes = report["nodes"]
    return paragraphs(first + halted, table(rows), _gate(nodes), _timers(nodes), [*map(_line, wording.notes(nodes))])


def audit(report: Mapping[str, Any]) -> str:
    nodes = report["nodes"]
    found = [_line(f"{name}: {each['message']}") for name, node in nodes.items() for each in node["findings"]]
    rows = [
        {
            "NODE": name,
            "GENERATION": node["generation"],
            "PATH": node["prefill"]["path"],
            "KERNEL": node["prefill"]["kernel"],
            "DECODE": (decode := wording.decode(node)) and f"{decode['path']} {decode['kernel']}",
            "FINDINGS": ", ".join(each["kind"] for each in node["findings"]) or "none",
        }
        for name, node in nodes.items()
    ]
    return paragraphs(found, table(rows))
