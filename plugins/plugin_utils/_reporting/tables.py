"""The plan and the report as text for a terminal."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ...module_utils._base.vocabulary import Step
from .._rollout.state import Json, NodeReport, some
from . import advice, review, wording

_WIDEST_CELL = 160
_NAMES_SHOWN = 10
_REWORDED = ("not_reached", "unchanged")  # these outcomes have several meanings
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
    """Return a value's first line, without the characters that could steer a terminal."""
    first = str(value or "-").partition("\n")[0]
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", first)


def _cell(value: object) -> str:
    line = _line(value)
    return line if len(line) <= _WIDEST_CELL else f"{line[: _WIDEST_CELL - 3]}..."


def table(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the lines of a table. Each row has its cells by the name of their column."""
    if not rows:
        return []
    header = [name for name in rows[0] if name not in _OPTIONAL or any(row[name] for row in rows)]
    cells = [header, *([_cell(row[name]) for name in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def paragraphs(*parts: Sequence[str]) -> str:
    """Join the parts that have any lines, with an empty line between them."""
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def doing(step: str, module: str) -> str:
    """Return what a step is called while it runs."""
    return _DOING.get(step, module if step == Step.OTHER else str(step))


def progress(wave: str, node: str, doing: str, seconds: float, waits_for: str) -> str:
    """Return the line that a long step shows."""
    parts = wave, node, f"{doing}, {wording.duration(round(seconds))}", waits_for
    return "  ".join(_cell(part) for part in parts if part)


def plan(report: Json, brief: bool = False) -> str:
    """Return what the run will change on each group of alike nodes, and its waves."""
    changes = []
    for names, (verdict, *details) in review.groups(report):
        changes.append(_line(f"{some(names, _NAMES_SHOWN)}: {verdict}"))
        changes += [_line(f"  {detail}") for detail in details]
    paths = [] if brief else _install_paths(report["nodes"])
    return paragraphs(changes, _waves(report["waves"]), paths, _notes(report["nodes"]))


def _waves(waves: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each wave, or one for all if they are short."""
    lines = [_line(f"Wave {number}: {some(wave, _NAMES_SHOWN)}") for number, wave in enumerate(waves, 1)]
    are_short = sum(map(len, lines)) < _WIDEST_CELL / 2
    return ["; ".join(lines)] if lines and are_short else lines


def _install_paths(nodes: Json) -> list[str]:
    """Return each path once, with its nodes. Paths are long, and mostly alike."""
    names_by_path: dict[str, list[str]] = {}
    for name, node in nodes.items():
        for install in node.get("installs", {}).values():
            names_by_path.setdefault(install["path"], []).append(name)
    return [_line(f"{some(names)}: {path}") for path, names in names_by_path.items()]


def _notes(nodes: Json) -> list[str]:
    return [_line(note) for note in wording.notes(nodes)]


def outcomes(report: Json, brief: bool = False) -> str:
    """Return how the run ended: its troubles, a row for each node, and what to do next."""
    nodes = report["nodes"]
    troubles = [_line(f"{trouble['node']}: {wording.gist(trouble['message'])}") for trouble in report["attention"]]
    if report["halted"]:
        troubles.append(_line(f"Halted: {report['halted']}"))
    rows = [_outcome_row(report, name) for name in nodes]
    return paragraphs(
        troubles,
        _patches(nodes),
        _gate_in_short(nodes) if brief else _gate(nodes),
        _timers(nodes),
        [*_notes(nodes), *_maintenance(nodes)],
        [wording.headline(report), *table(rows)],
        [line for node in nodes.values() for line in wording.comparison(node)],
        _next_steps(report) if report["check_mode"] or not report["ok"] else [],
    )


def _outcome_row(report: Json, name: str) -> dict[str, object]:
    node = report["nodes"][name]
    _, seconds = wording.first_token(node)
    return {
        "NODE": name,
        "OUTCOME": wording.outcome(report, node) if node["outcome"] in _REWORDED else node["outcome"],
        **_path_cells(node),
        "CHECKS": " ".join(f"{patch}={verdict}" for patch, verdict in wording.probe_verdicts(node).items()),
        "FIRST TOKEN": wording.duration(seconds) if seconds else "",
        "REASON": wording.reason(node),
    }


def _path_cells(node: NodeReport) -> dict[str, str]:
    decode = wording.decode(node)
    return {
        "PATH": node["prefill"]["path"] if wording.has_prefill_path(node) else "",
        "KERNEL": node["prefill"]["kernel"],
        "DECODE": f"{decode['path']} {decode['kernel']}" if decode else "",
    }


def _patches(nodes: Json) -> list[str]:
    """Return the state of each patch on the nodes that had no plan to show it, as in a run of patch.yml."""
    names_by_status: dict[tuple[str, str, str], list[str]] = {}
    for name, node in nodes.items():
        if not node.keys() & {"plan", "smoke", "findings"}:
            for patch, status in node["patches"].items():
                names_by_status.setdefault((patch, status["state"], status["reason"]), []).append(name)
    return table(
        [
            {"PATCH": patch, "STATE": state, "NODES": some(names, 3), "WHY": why}
            for (patch, state, why), names in sorted(names_by_status.items())
        ]
    )


def _checks(node: NodeReport) -> list[tuple[str, str, str]]:
    """Return each check's name, outcome and reason: those of the wanted release, then those of its rollback."""
    sides = (("", node.get("gate", ())), ("rollback: ", node.get("rollback_gate", ())))
    return [(side + check["name"], check["outcome"], check["reason"]) for side, checks in sides for check in checks]


def _gate_in_short(nodes: Json) -> list[str]:
    numbers = Counter(outcome for node in nodes.values() for _, outcome, _ in _checks(node))
    counts = ", ".join(f"{number} {wording.words(outcome)}" for outcome, number in numbers.most_common())
    return [f"Checks: {counts}. The page gives the reason for each."] if numbers else []


def _gate(nodes: Json) -> list[str]:
    """Nodes on which a check passed share a row, with the first one's reason. The others share one by their reason."""
    found = [(name, *check) for name, node in nodes.items() for check in _checks(node)]
    alike = wording.grouped(found, lambda row: row[1:3] if row[2] == "passed" else row[1:]).values()
    return table(
        [
            {"CHECK": check, "OUTCOME": outcome, "NODES": some([row[0] for row in rows], 3), "WHY": why}
            for rows in alike
            for _, check, outcome, why in rows[:1]
        ]
    )


def _timers(nodes: Json) -> list[str]:
    return table(
        [
            {"NODE": name, "TIMER": timer, "CALLS": calls, "TOTAL": total}
            for name, node in nodes.items()
            for timer, calls, total in wording.timers(node)
        ]
    )


def _maintenance(nodes: Json) -> list[str]:
    lines = []
    for name, node in nodes.items():
        if note := node.get("maintenance"):
            since = wording.utc(note["time"])
            lines.append(_line(f"{name}: in maintenance since {since}, by {note['user']}: {note['reason']}"))
    return lines


def _next_steps(report: Json) -> list[str]:
    lines = []
    for step in advice.steps(report):
        lines.append(_line(f"{some(step.nodes)}: {step.sentence}" if step.nodes else step.sentence))
        lines += [f"  {_line(command)}" for command in step.commands]
    if lines and (caveat := advice.caveat(report)):
        lines.append(caveat)
    return lines


def audit(report: Json) -> str:
    """Return an audit's findings, a row for each node, and what to do next."""
    nodes = report["nodes"]
    findings = [_line(f"{name}: {finding['message']}") for name, node in nodes.items() for finding in node["findings"]]
    rows = [
        {
            "NODE": name,
            "GENERATION": node["generation"],
            **_path_cells(node),
            "FINDINGS": ", ".join(finding["kind"] for finding in node["findings"]) or "none",
        }
        for name, node in nodes.items()
    ]
    return paragraphs(findings, _maintenance(nodes), table(rows), _next_steps(report))
