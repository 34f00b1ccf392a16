"""A line for each node, which opens to all that the run knows about it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..._rollout.state import Json, NodeReport
from .. import kernels, wording
from . import overview, probes, timeline
from .rows import Panel, PanelRow


@dataclass(frozen=True)
class NodeLine:
    name: str
    states: list[str]
    path: str
    reason: str
    speed: overview.Speed | None
    message: str  # the whole of one that has several lines
    panels: list[Panel]
    fields: dict[str, list[str]]  # what the filters compare


def lines(report: Json, changes: Mapping[str, Sequence[str]]) -> list[NodeLine]:
    """Return a line for each node. Trouble comes first, and then what deserves a look."""
    urgency = {trouble["node"]: place for place, trouble in enumerate(report["attention"])}

    def order(line: NodeLine) -> tuple[int, bool, bool]:
        is_in_service = {"out of service", "in progress"}.isdisjoint(line.states)
        return urgency.get(line.name, len(urgency)), is_in_service, line.path != "mixed"

    return sorted((_line(report, name, changes.get(name, ())) for name in report["nodes"]), key=order)


def filters(node_lines: Sequence[NodeLine]) -> dict[str, list[tuple[str, int]]]:
    """Return each field's values, with the number of nodes that have them."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for line in node_lines:
        for field, values in line.fields.items():
            counts[field].update(values)
    return {field: sorted(numbers.items(), key=_natural_order) for field, numbers in counts.items()}


def _natural_order(value_and_count: tuple[str, int]) -> str:
    value = value_and_count[0]
    return value.zfill(6) if value.isdigit() else value


def _line(report: Json, name: str, change: Sequence[str]) -> NodeLine:
    node = report["nodes"][name]
    outcome = wording.outcome(report, node)
    states = _states(node, outcome)
    speed = overview.speed(*wording.first_token(node))
    path = overview.prefill_path(node)
    outcomes = [outcome, *states]
    if speed and speed.trend == "slower":
        outcomes.append("slower")
    fields = {
        "outcome": list(dict.fromkeys(outcomes)),
        "path": [path],
        "wave": [str(node["wave"])] if node["wave"] else [],
        "patch": [patch for patch, status in node["patches"].items() if status["state"] in ("applied", "satisfied")],
    }
    panels = [panel for panel in _panels(node, change) if panel.rows or panel.lead or panel.small]
    message = node["message"] if "\n" in node["message"].strip() else ""
    return NodeLine(name, states, path, _reason(node), speed, message, panels, fields)


def _states(node: NodeReport, outcome: str) -> list[str]:
    """Return the node's labels: an audit's findings or else its outcome, and whether it is out."""
    states = list(dict.fromkeys(wording.words(finding["kind"]) for finding in node.get("findings", ()))) or [outcome]
    if wording.out_of_service(node) and "not serving" not in states:
        states.append("out of service")
    if node.get("maintenance") and outcome != "in maintenance":
        states.append("in maintenance")
    return states


def _reason(node: NodeReport) -> str:
    note = node.get("maintenance")
    if note and not node["message"]:
        return str(note["reason"])
    if not note and node["outcome"] == "in_progress":
        spans = timeline.spans(node)
        return f"Last step that has ended: {spans[-1].title}." if spans else ""
    return wording.reason(node)


def _panels(node: NodeReport, change: Sequence[str]) -> Iterator[Panel]:
    yield Panel("Node", tuple(_facts(node)), small=tuple(node.get("notes", ())))
    if change and node.get("plan", {}).get("pending"):
        yield Panel("Plan", lead=change[0], small=tuple(change[1:]))
    yield _gate("Gate", node.get("gate", ()))
    yield _gate("Gate, after the rollback", node.get("rollback_gate", ()))
    if wording.has_prefill_path(node):
        yield _path("Prefill", node["prefill"])
    if decode := wording.decode(node):
        yield _path("Long decodes", decode)
    yield _steps(node)
    yield Panel("Patches", overview.patch_rows(node))
    yield probes.of_node(node)
    timers = (PanelRow(name, figure=f"{calls}, {total}") for name, calls, total in wording.timers(node))
    yield Panel("Attention timers", tuple(timers))


def _facts(node: NodeReport) -> Iterator[PanelRow]:
    if note := node.get("maintenance"):
        yield PanelRow("Maintenance", text=f"{note['reason']} ({note['user']}, {wording.utc(note['time'])})")
    if node["wave"]:
        yield PanelRow("Wave", figure=str(node["wave"]))
    if generation := node["generation"]:
        yield PanelRow("Generation of its files", figure="as found" if generation == "0" else generation)
    for package, install in node.get("installs", {}).items():
        yield PanelRow(package, text=install["path"], figure=wording.old_to_new(install["was"], install["version"]))
    if balancer := node.get("balancer"):
        yield PanelRow("Balancer, when last read", text=str(balancer.get("server", "")), figure=_status(balancer))


def _status(balancer: Json) -> str:
    if balancer.get("parked"):
        return "parked"
    return "up" if balancer.get("up") else "not up"


def _gate(title: str, checks: Sequence[Json]) -> Panel:
    rows = (
        PanelRow(wording.words(check["name"]), wording.words(check["outcome"]), check["reason"]) for check in checks
    )
    return Panel(title, tuple(rows))


def _steps(node: NodeReport) -> Panel:
    spans = timeline.spans(node)
    longest = max(spans, key=lambda span: span.seconds, default=None)
    rows = []
    for span in spans:
        label = "longest" if span is longest else ""
        rows.append(PanelRow(span.title, label, figure=wording.duration(span.seconds)))
    return Panel("Steps", tuple(rows))


def _path(title: str, path: Json) -> Panel:
    """Return the panel of a prefill or decode path. Figures on which the ranks agree stand once."""
    ranks_agree = len({rank["reason"] for rank in path["ranks"]}) == 1
    rows = []
    for rank in path["ranks"]:
        sentences = [f"{_calls(rank) or 'No calls yet'}."]
        if not ranks_agree:
            sentences += kernels.figures(rank["reason"], rank.get("details"))
        rows.append(PanelRow(f"Rank {rank['rank']}", rank["path"], " ".join(sentences), rank["kernel"]))
    shared: tuple[str, ...] = ()
    if ranks_agree and path["path"] != "unknown":
        shared = kernels.figures(path["reason"], path["ranks"][0].get("details"))
    return Panel(title, tuple(rows), kernels.why(path), shared)


def _calls(rank: Json) -> str:
    """Return how often the rank has called each kernel."""
    cached = rank.get("cached_calls") or {}
    clauses = []
    for kernel, calls in (rank["calls"] or {}).items():
        on_cached = f", {cached[kernel]:,} on cached tokens" if kernel in cached else ""
        clauses.append(f"{wording.count(calls, 'call')} of {kernel}{on_cached}")
    return "; ".join(clauses)
