"""The plan and the report as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...module_utils._base.text import first_few
from ...module_utils._base.vocabulary import Gap, Step
from .._rollout.outcomes import BETWEEN_FAILURES
from .._rollout.state import Json, NodeReport
from . import advice, review, unproven, wording

_WIDEST_CELL = 160
_NAMES_SHOWN = 10
_GAPS_SHOWN = 8  # limited, since a reason that contains figures takes a line for every node
_AMBIGUOUS_OUTCOMES = ("not_reached", "unchanged")  # each has several meanings, which `wording.outcome` tells apart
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
    Step.RECALL_PAST: "reading its history",
    Step.READ_BALANCER: "reading the balancer",
    Step.LOCK: "locking",
    Step.CHECK_LOCK: "checking the lock",
    Step.NOTE_WEIGHTS: "noting the weights",
    Step.WEIGH: "setting the weights",
    Step.KEEP_RELEASE: "keeping the release",
    Step.NOTE_MAINTENANCE: "going into maintenance",
    Step.LAST_LOOK: "checking once more",
    Step.UNINSTALL: "uninstalling",
    Step.UNLOCK: "unlocking",
}
_OPTIONAL_COLUMNS = (
    "PATH",
    "KERNEL",
    "DECODE",
    "CHECKS",
    "FIRST TOKEN",
    "REASON",
)  # columns that are left out when they are empty


def _line(value: object) -> str:
    """Return a value's first line, with terminal control characters replaced by spaces. An empty value gives "-"."""
    first = str(value or "-").partition("\n")[0]
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", first)


def _cell(value: object) -> str:
    line = _line(value)
    return line if len(line) <= _WIDEST_CELL else f"{line[: _WIDEST_CELL - 3]}..."


def table(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the lines of a table. Each row has its cells by the name of their column."""
    if not rows:
        return []
    header = [name for name in rows[0] if name not in _OPTIONAL_COLUMNS or any(row[name] for row in rows)]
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
    """Return the line of progress that is printed while a long step runs."""
    parts = wave, node, f"{doing}, {wording.duration(round(seconds))}", waits_for
    return "  ".join(_cell(part) for part in parts if part)


def plan(report: Json, brief: bool = False) -> str:
    """Return what the run will change on each group of alike nodes, and its waves."""
    changes = []
    for names, (verdict, *details) in review.groups(report):
        changes.append(_line(f"{first_few(names, _NAMES_SHOWN)}: {verdict}"))
        changes += [_line(f"  {detail}") for detail in details]
    installs = [] if brief else _installs(report["nodes"])
    return paragraphs(changes, _waves(report["waves"]), installs, _notes(report["nodes"]))


def _waves(waves: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each wave, or one for all if they are short."""
    lines = [_line(f"Wave {number}: {first_few(wave, _NAMES_SHOWN)}") for number, wave in enumerate(waves, 1)]
    are_short = sum(map(len, lines)) < _WIDEST_CELL / 2
    return ["; ".join(lines)] if lines and are_short else lines


def _installs(nodes: Json) -> list[str]:
    """Return a line for each distinct install, with its version, path and nodes. Most nodes share one long path."""
    names_by_install: dict[str, list[str]] = {}
    for name, node in nodes.items():
        for package, install in node.get("installs", {}).items():
            version = install["was"] or install["version"]
            names_by_install.setdefault(f"{package} {version} is in {install['path']}", []).append(name)
    return [_line(f"{first_few(names)}: {install}") for install, names in names_by_install.items()]


def _notes(nodes: Json) -> list[str]:
    return [_line(note) for note in wording.notes(nodes)]


def outcomes(report: Json, files: Sequence[str] = ()) -> str:
    """Return the text that says how the run ended.

    The causes, the table and the next steps come last, so that they stay on the screen. `files` are lines that say
    where the report is.
    """
    nodes = report["nodes"]
    rows = [_outcome_row(report, name) for name in nodes]
    follows_its_plan = report["check_mode"] and any("plan" in node for node in nodes.values())
    notes = [] if follows_its_plan else _notes(nodes)  # the plan has just shown them
    return paragraphs(
        _patches(nodes),
        _timers(nodes),
        [*notes, *_maintenance(nodes)],
        _unproven_lines(report),
        _causes(report),
        [wording.headline(report), *table(rows), *files],
        [line for node in nodes.values() for line in wording.comparison(node)],
        _next_steps(report) if report["check_mode"] or not report["ok"] else [],
    )


def _causes(report: Json) -> list[str]:
    """Return each distinct failure message in full, prefixed with its nodes, and then why the run halted."""
    lines = []
    by_message = wording.grouped(report["attention"], lambda trouble: trouble["message"])
    for message, troubles in by_message.items():
        names = first_few([trouble["node"] for trouble in troubles], _NAMES_SHOWN)
        for failure in message.split(BETWEEN_FAILURES):
            first, *log = failure.split("\n")
            lines.append(_line(f"{names}: {first}"))
            lines += [_line(f"    {line}") for line in log]
    if report["halted"] and report["halted"] not in by_message:
        lines.append(_line(f"Halted: {report['halted']}"))
    return lines


def _unproven_lines(report: Json) -> list[str]:
    """Return lines on the checks that weren't judged. Unusual cases are listed, and usual ones only counted."""
    lines = []
    if unusual := unproven.of_fleet(report, Gap.UNUSUAL):
        shown = unusual[:_GAPS_SHOWN]
        lines.append(f"Not proven: {unproven.count(unusual)} that the gate usually judges.")
        lines += [_line(f"  {', '.join(gap.checks)} on {first_few(gap.nodes, 3)}: {gap.reason}") for gap in shown]
        if len(unusual) > len(shown):
            lines.append(f"  The HTML report has {wording.count(len(unusual) - len(shown), 'more reason')}.")
    if usual := unproven.of_fleet(report, Gap.USUAL):
        lines.append(f"Not judged, as is usual in such a run: {unproven.count(usual)}. The HTML report names them.")
    return lines


def _outcome_row(report: Json, name: str) -> dict[str, object]:
    """Return a node's row in the table of outcomes, by column."""
    node = report["nodes"][name]
    reason = "See above." if node["code"] else wording.why_outcome(node) or wording.why_path(node)
    return {
        "NODE": name,
        "OUTCOME": wording.outcome(report, node) if node["outcome"] in _AMBIGUOUS_OUTCOMES else node["outcome"],
        **_path_cells(node),
        "CHECKS": " ".join(f"{patch}={verdict}" for patch, verdict in wording.probe_verdicts(node).items()),
        "FIRST TOKEN": _first_token(node),
        "REASON": reason,
    }


def _first_token(node: NodeReport) -> str:
    _, seconds = wording.first_token(node)
    if not seconds:
        return ""
    return f"{wording.duration(seconds)} (restored release)" if wording.is_restored(node) else wording.duration(seconds)


def _path_cells(node: NodeReport) -> dict[str, str]:
    """Return the cells that name a node's prefill path, its kernel and its decode."""
    decode = wording.decode(node)
    return {
        "PATH": node["prefill"]["path"] if wording.has_prefill_path(node) else "",
        "KERNEL": node["prefill"]["kernel"],
        "DECODE": f"{decode['path']} {decode['kernel']}" if decode else "",
    }


def _patches(nodes: Json) -> list[str]:
    """Return a table of patch states, for the nodes that no plan, smoke test or audit covers, as in patch.yml."""
    names_by_status: dict[tuple[str, str, str], list[str]] = {}
    for name, node in nodes.items():
        if not node.keys() & {"plan", "smoke", "findings"}:
            for patch, status in node["patches"].items():
                names_by_status.setdefault((patch, status["state"], status["reason"]), []).append(name)
    return table(
        [
            {"PATCH": patch, "STATE": state, "NODES": first_few(names, 3), "WHY": why}
            for (patch, state, why), names in sorted(names_by_status.items())
        ]
    )


def _timers(nodes: Json) -> list[str]:
    """Return the lines of a table of each node's attention timers."""
    return table(
        [
            {"NODE": name, "TIMER": timer, "CALLS": calls, "TOTAL": total}
            for name, node in nodes.items()
            for timer, calls, total in wording.timers(node)
        ]
    )


def _maintenance(nodes: Json) -> list[str]:
    """Return a line for each node in maintenance, with since when, by whom and why."""
    lines = []
    for name, node in nodes.items():
        if note := node.get("maintenance"):
            since = wording.utc(note["time"])
            lines.append(_line(f"{name}: in maintenance since {since}, by {note['user']}: {note['reason']}"))
    return lines


def _next_steps(report: Json) -> list[str]:
    """Return the lines that say what to do next, each step with its commands below it."""
    lines = []
    for step in advice.steps(report):
        lines.append(_line(f"{first_few(step.nodes)}: {step.sentence}" if step.nodes else step.sentence))
        for label, command in step.commands:
            if label:
                lines.append(f"  # {label}")
            lines.append(f"  {_line(command)}")
    if lines and (caveat := advice.caveat(report)):
        lines.append(caveat)
    return lines


def audit(report: Json, files: Sequence[str] = ()) -> str:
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
    return paragraphs(
        findings, _maintenance(nodes), [wording.headline(report), *table(rows), *files], _next_steps(report)
    )
