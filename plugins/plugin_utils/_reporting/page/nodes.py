"""The page's table of nodes. Each node has a line, which expands to panels with all that the run knows about it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ....module_utils._base.vocabulary import Gap
from ..._rollout.state import Json, NodeReport
from .. import kernels, unproven, wording
from . import overview, probes, timeline
from .rows import Panel, PanelRow

_IN_EFFECT = ("applied", "satisfied")
_GAP_LABELS: dict[str, str] = {Gap.UNUSUAL: "not proven", Gap.NOT_CONFIGURED: "not configured"}
_FILTER_FIELDS = ("outcome", "path", "wave", "patch")


@dataclass(frozen=True)
class NodeLine:
    """What the template needs to show one node."""

    name: str
    states: list[str]
    why_outcome: str
    path: str
    why_path: str
    speed: overview.Speed | None
    message: str  # the full message if it has several lines, and else empty
    panels: list[Panel]
    comparison_page: str  # the file name of the node's comparison, which is in the same folder as this page
    fields: dict[str, list[str]]  # by filter, the values that select this node


def lines(report: Json, changes: Mapping[str, Sequence[str]]) -> list[NodeLine]:
    """Return a line for each node. `changes` has the sentences of each node's plan.

    Nodes that need attention come first, then those out of service or in progress, then those whose ranks use different
    prefill paths.
    """
    urgency = {trouble["node"]: place for place, trouble in enumerate(report["attention"])}

    def order(line: NodeLine) -> tuple[int, bool, bool]:
        is_in_service = {"out of service", "in progress"}.isdisjoint(line.states)
        return urgency.get(line.name, len(urgency)), is_in_service, line.path != "mixed"

    return sorted((_line(report, name, changes.get(name, ())) for name in report["nodes"]), key=order)


def filters(node_lines: Sequence[NodeLine]) -> dict[str, list[tuple[str, int]]]:
    """Return each field's values, with the number of nodes that have them."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for line in node_lines:
        for field in _FILTER_FIELDS:
            counts[field].update(line.fields[field])
    return {field: sorted(numbers.items(), key=_natural_order) for field, numbers in counts.items()}


def _natural_order(value_and_count: tuple[str, int]) -> str:
    """Return a sort key by which wave 2 comes before wave 10."""
    value = value_and_count[0]
    return value.zfill(6) if value.isdigit() else value


def _line(report: Json, name: str, change: Sequence[str]) -> NodeLine:
    """Return what the page's table shows of one node."""
    node = report["nodes"][name]
    outcome = wording.outcome(report, node)
    states = _states(node, outcome)
    speed = overview.speed_of(node)
    outcomes = [outcome, *states]
    if speed and speed.trend:
        outcomes.append(speed.trend)
    if unproven.of_node(node, Gap.UNUSUAL):
        outcomes.append("not proven")
    return NodeLine(
        name=name,
        states=states,
        why_outcome=_why_outcome(node),
        path=overview.prefill_path(node),
        why_path=wording.why_path(node),
        speed=speed,
        message=node["message"] if "\n" in node["message"].strip() else "",
        panels=[panel for panel in _panels(node, change) if panel.rows or panel.lead or panel.small],
        comparison_page=PurePath(node["comparison"]["page"]).name if "comparison" in node else "",
        fields={
            "outcome": list(dict.fromkeys(outcomes)),
            "path": [overview.prefill_path(node)],
            "decode": [overview.decode_path(node)],
            "wave": [str(node["wave"])] if node["wave"] else [],
            "patch": [patch for patch, status in node["patches"].items() if status["state"] in _IN_EFFECT],
        },
    )


def _states(node: NodeReport, outcome: str) -> list[str]:
    """Return the node's labels: an audit's findings or else its outcome, then "out of service" or "in maintenance"."""
    states = list(dict.fromkeys(wording.words(finding["kind"]) for finding in node.get("findings", ()))) or [outcome]
    if wording.out_of_service(node) and "not serving" not in states:
        states.append("out of service")
    if node.get("maintenance") and outcome != "in maintenance":
        states.append("in maintenance")
    return states


def _why_outcome(node: NodeReport) -> str:
    """Return the sentence that explains a node's outcome on the page, if there is one."""
    note = node.get("maintenance")
    if note and not node["message"]:
        return str(note["reason"])
    if not note and node["outcome"] == "in_progress":
        spans = timeline.spans(node)
        return f"Last step that has ended: {spans[-1].title}." if spans else ""
    return wording.why_outcome(node)


def _panels(node: NodeReport, change: Sequence[str]) -> Iterator[Panel]:
    """Yield the panels that an opened node shows, in their order."""
    yield Panel("Node", tuple(_facts(node)), small=tuple(node.get("notes", ())))
    if change and node.get("plan", {}).get("pending"):
        yield Panel("Plan", lead=change[0], small=tuple(change[1:]))
    yield _gate_panel("Gate", node.get("gate", ()))
    second_gate = "Gate, after the rollback" if node["code"] else "Gate, of the running release"
    yield _gate_panel(second_gate, node.get("rollback_gate", ()))
    if wording.has_prefill_path(node):
        yield _path_panel("Prefill", node["prefill"])
    if decode := wording.decode(node):
        yield _path_panel("Long decodes", decode)
    yield _steps_panel(node)
    yield Panel("Patches", overview.patch_rows(node))
    yield probes.of_node(node)
    timers = (PanelRow(name, figure=f"{calls}, {total}") for name, calls, total in wording.timers(node))
    yield Panel("Attention timers", tuple(timers))


def _facts(node: NodeReport) -> Iterator[PanelRow]:
    """Yield the rows of the panel that describes the node itself."""
    if note := node.get("maintenance"):
        yield PanelRow("Maintenance", text=f"{note['reason']} ({note['user']}, {wording.utc(note['time'])})")
    if node["wave"]:
        yield PanelRow("Wave", figure=str(node["wave"]))
    if generation := node["generation"]:
        yield PanelRow("Generation of its files", figure="as found" if generation == "0" else generation)
    for package, install in node.get("installs", {}).items():
        yield PanelRow(package, text=install["path"], figure=wording.old_to_new(install["was"], install["version"]))
    if balancer := node.get("balancer"):
        yield PanelRow(
            "Balancer, when last read", text=str(balancer.get("server", "")), figure=_balancer_status(balancer)
        )


def _balancer_status(balancer: Json) -> str:
    if balancer.get("parked"):
        return "parked"
    return "up" if balancer.get("up") else "not up"


def _gate_panel(title: str, checks: Sequence[Json]) -> Panel:
    """Return the panel of a gate, with what failed or wasn't proven first."""
    rows = [PanelRow(wording.words(check["name"]), _check_label(check), check["reason"]) for check in checks]
    rows.sort(key=lambda row: (row.state != "failed", row.state != "not proven", row.state != "passed"))
    return Panel(title, tuple(rows))


def _check_label(check: Json) -> str:
    gap = unproven.gap(check)
    return _GAP_LABELS.get(gap, "not judged") if gap else wording.words(check["outcome"])


def _steps_panel(node: NodeReport) -> Panel:
    """Return the panel with the time of each step, in which a failed one and the longest are marked."""
    spans = timeline.spans(node)
    longest = max(spans, key=lambda span: span.seconds, default=None)
    rows = []
    for span in spans:
        label = "longest" if span is longest else ""
        rows.append(PanelRow(span.title, "failed" if span.failed else label, figure=wording.duration(span.seconds)))
    return Panel("Steps", tuple(rows))


def _path_panel(title: str, path: Json) -> Panel:
    """Return the panel of a prefill or decode path. If all ranks give the same reason, the details are shown once."""
    ranks_agree = len({rank["reason"] for rank in path["ranks"]}) == 1
    rows = []
    for rank in path["ranks"]:
        sentences = [f"{_calls(rank) or 'No calls yet'}."]
        if not ranks_agree:
            sentences += kernels.figures(rank)
        rows.append(PanelRow(f"Rank {rank['rank']}", rank["path"], " ".join(sentences), rank["kernel"]))
    shared: tuple[str, ...] = ()
    if ranks_agree and path["path"] != "unknown":
        shared = kernels.figures(path["ranks"][0])
    return Panel(title, tuple(rows), kernels.why(path), shared)


def _calls(rank: Json) -> str:
    """Return how often the rank has called each kernel."""
    cached = rank.get("cached_calls") or {}
    clauses = []
    for kernel, calls in (rank["calls"] or {}).items():
        on_cached = f", {cached[kernel]:,} on cached tokens" if kernel in cached else ""
        clauses.append(f"{wording.count(calls, 'call')} of {kernel}{on_cached}")
    return "; ".join(clauses)
