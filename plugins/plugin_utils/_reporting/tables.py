"""The plan and the report as text for a terminal."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._base.vocabulary import Step
from .._rollout.state import NodeReport, some
from . import advice, review, wording

_WIDEST_CELL = 160
_NAMES = 10
_REWORDED = ("not_reached", "unchanged")  # these have several meanings
_DOING: dict[str, str] = {
    **dict.fromkeys((Step.NOTE_DRAIN, Step.TAKE_OUT, Step.HOLD_OUT, Step.IDLE), "draining"),
    **dict.fromkeys((Step.BEGIN_RETURN, Step.PUT_BACK, Step.END_RETURN), "returning"),
    **dict.fromkeys((Step.GATE, Step.SMOKE), "at the gate"),
    Step.PLAN: "planning",
    Step.STOP: "stopping",
    Step.PATCH: "patching",
    Step.PROBE: "probing",
    Step.MEASURE: "measuring",
    Step.TIME_WORKLOAD: "measuring",
    Step.START: "loading",
    Step.ASK_OLD_SERVER: "asking the old server",
    Step.SOAK: "soaking",
}
_OPTIONAL = ("PATH", "KERNEL", "DECODE", "CHECKS")  # columns that are left out when they are empty


def _line(value: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value or "-").partition("\n")[0])


def _cell(value: object) -> str:
    line = _line(value)
    return line if len(line) <= _WIDEST_CELL else f"{line[: _WIDEST_CELL - 3]}..."


def table(rows: Sequence[Mapping[str, object]]) -> list[str]:
    if not rows:
        return []
    header = [name for name in rows[0] if name not in _OPTIONAL or any(row[name] for row in rows)]
    cells = [header, *([_cell(row[name]) for name in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def paragraphs(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _locations(nodes: Mapping[str, NodeReport]) -> list[str]:
    """Paths are long and mostly alike, so each stands once, under the table."""
    found = [(each["path"], name) for name, node in nodes.items() for each in node.get("installs", {}).values()]
    by_path = wording.grouped(found, lambda pair: pair[0])
    return [_line(f"{some([name for _, name in pairs])}: {path}") for path, pairs in by_path.items()]


def _waves(waves: Sequence[Sequence[str]]) -> list[str]:
    listed = [_line(f"Wave {number}: {some(wave, _NAMES)}") for number, wave in enumerate(waves, 1)]
    return ["; ".join(listed)] if 0 < sum(map(len, listed)) < _WIDEST_CELL / 2 else listed


def plan(report: Mapping[str, Any], brief: bool = False) -> str:
    groups = [
        _line(line)
        for names, (first, *rest) in review.groups(report)
        for line in (f"{some(names, _NAMES)}: {first}", *(f"  {each}" for each in rest))
    ]
    places, notes = [] if brief else _locations(report["nodes"]), [*map(_line, wording.notes(report["nodes"]))]
    return paragraphs(groups, _waves(report["waves"]), places, notes)


def doing(step: str, module: str) -> str:
    """Return what a step is called while it runs."""
    return _DOING.get(step, module if step == Step.OTHER else str(step))


def progress(wave: str, node: str, doing: str, seconds: float, waits_for: str) -> str:
    parts = wave, node, f"{doing}, {wording.duration(round(seconds))}", waits_for
    return "  ".join(_cell(part) for part in parts if part)


def _gate_in_short(nodes: Mapping[str, NodeReport]) -> list[str]:
    found = Counter(outcome for node in nodes.values() for _, outcome, _ in wording.gate(node))
    counts = ", ".join(f"{number} {outcome.replace('_', ' ')}" for outcome, number in found.most_common())
    return [f"Checks: {counts}. The page gives the reason for each."] if found else []


def _next_steps(report: Mapping[str, Any]) -> list[str]:
    lines = []
    for step in advice.steps(report):
        lines += [_line(f"{some(step.nodes)}: {step.sentence}" if step.nodes else step.sentence)]
        lines += [f"  {_line(command)}" for command in step.commands]
    return [*lines, *filter(None, [advice.caveat(report)])] if lines else []


def _maintenance(nodes: Mapping[str, NodeReport]) -> Iterator[str]:
    for name, node in nodes.items():
        if mark := node.get("maintenance"):
            since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(mark["time"]))
            yield _line(f"{name}: in maintenance since {since}, by {mark['user']}: {mark['reason']}")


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


def _patches(nodes: Mapping[str, NodeReport]) -> list[str]:
    """Return the state of each patch on the nodes that had no plan to show it, as in a run of patch.yml."""
    unplanned = [name for name, node in nodes.items() if "plan" not in node and not wording.observed(node)]
    found = [(name, patch, each) for name in unplanned for patch, each in nodes[name]["patches"].items()]
    alike = wording.grouped(found, lambda row: (row[1], row[2]["state"], row[2]["reason"]))
    return table(
        [
            {"PATCH": patch, "STATE": state, "NODES": some([row[0] for row in rows], 3), "WHY": why}
            for (patch, state, why), rows in sorted(alike.items())
        ]
    )


def outcomes(report: Mapping[str, Any], brief: bool = False) -> str:
    rows = [
        {
            "NODE": name,
            "OUTCOME": wording.outcome(report, node) if node["outcome"] in _REWORDED else node["outcome"],
            "PATH": wording.has_prefill_path(node) and node["prefill"]["path"],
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
    gate, notes = (_gate_in_short if brief else _gate)(nodes), [*map(_line, wording.notes(nodes)), *_maintenance(nodes)]
    steps = _next_steps(report) if report["check_mode"] or not report["ok"] else []
    summary = [wording.headline(report), *table(rows)]
    compared = [line for node in nodes.values() for line in wording.comparison(node)]
    return paragraphs(first + halted, _patches(nodes), gate, _timers(nodes), notes, summary, compared, steps)


def audit(report: Mapping[str, Any]) -> str:
    nodes = report["nodes"]
    found = [_line(f"{name}: {each['message']}") for name, node in nodes.items() for each in node["findings"]]
    rows = [
        {
            "NODE": name,
            "GENERATION": node["generation"],
            "PATH": wording.has_prefill_path(node) and node["prefill"]["path"],
            "KERNEL": node["prefill"]["kernel"],
            "DECODE": (decode := wording.decode(node)) and f"{decode['path']} {decode['kernel']}",
            "FINDINGS": ", ".join(each["kind"] for each in node["findings"]) or "none",
        }
        for name, node in nodes.items()
    ]
    return paragraphs(found, [*_maintenance(nodes)], table(rows), _next_steps(report))
