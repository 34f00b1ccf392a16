"""A line for each node, which opens to all that the run knows about it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._rollout.state import Json, NodeReport
from .. import kernels, wording
from . import overview, probes, timeline
from .rows import Panel, Row, words


@dataclass(frozen=True)
class Line:
    name: str
    states: list[str]
    path: str
    reason: str
    speed: overview.Speed | None
    message: str
    panels: list[Panel]
    fields: dict[str, list[str]]  # what the filters compare


def _calls(rank: Json) -> str:
    cached = rank.get("cached_calls") or {}
    return "; ".join(
        f"{wording.count(calls, 'call')} of {kernel}"
        + (f", {cached[kernel]:,} on cached tokens" if kernel in cached else "")
        for kernel, calls in (rank["calls"] or {}).items()
    )


def _figures(choice: Json) -> tuple[str, ...]:
    """Return the figures of one rank, or of a path whose ranks agree."""
    first_rank = next(iter(choice.get("ranks", ())), choice)
    return kernels.figures(choice["reason"], first_rank.get("details"))


def _path(title: str, path: Json) -> Panel:
    alike = len({rank["reason"] for rank in path["ranks"]}) == 1
    ranks = tuple(
        Row(
            f"Rank {rank['rank']}",
            rank["path"],
            " ".join((f"{_calls(rank) or 'No calls yet'}.", *(() if alike else _figures(rank)))),
            rank["kernel"],
        )
        for rank in path["ranks"]
    )
    known = alike and path["path"] != "unknown"
    return Panel(title, ranks, kernels.why(path), _figures(path) if known else ())


def _facts(node: NodeReport) -> Iterator[Row]:
    if note := node.get("maintenance"):
        since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(note["time"]))
        yield Row("Maintenance", text=f"{note['reason']} ({note['user']}, {since})")
    if node["wave"]:
        yield Row("Wave", figure=str(node["wave"]))
    if node["generation"]:
        yield Row("Generation of its files", figure="as found" if node["generation"] == "0" else node["generation"])
    for package, each in node.get("installs", {}).items():
        yield Row(package, text=each["path"], figure=" → ".join(dict.fromkeys((each["was"], each["version"]))))
    if seat := node.get("balancer"):
        standing = "parked" if seat.get("parked") else "up" if seat.get("up") else "not up"
        yield Row("Balancer, when last read", text=str(seat.get("server", "")), figure=standing)


def _gate(title: str, checks: Sequence[Json]) -> Panel:
    return Panel(title, tuple(Row(words(each["name"]), words(each["outcome"]), each["reason"]) for each in checks))


def _steps(node: NodeReport) -> Panel:
    spans = timeline.spans(node)
    longest = max(spans, key=lambda span: span.seconds, default=None)
    rows = (Row(each.title, "longest" * (each is longest), figure=wording.duration(each.seconds)) for each in spans)
    return Panel("Steps", tuple(rows))


def _panels(node: NodeReport, change: tuple[str, ...]) -> Iterator[Panel]:
    yield Panel("Node", tuple(_facts(node)), small=tuple(node.get("notes", ())))
    if change and node.get("plan", {}).get("pending"):
        yield Panel("Plan", lead=change[0], small=change[1:])
    yield _gate("Gate", node.get("gate", ()))
    yield _gate("Gate, after the rollback", node.get("rollback_gate", ()))
    if wording.has_prefill_path(node):
        yield _path("Prefill", node["prefill"])
    if decode := wording.decode(node):
        yield _path("Long decodes", decode)
    yield _steps(node)
    yield Panel("Patches", tuple(Row(name, words(p["state"]), p["reason"]) for name, p in node["patches"].items()))
    yield probes.of_node(node)
    yield Panel(
        "Attention timers", tuple(Row(name, "", "", f"{n}, {total}") for name, n, total in wording.timers(node))
    )


def _line(report: Mapping[str, Any], name: str, change: tuple[str, ...]) -> Line:
    node = report["nodes"][name]
    outcome, speed, path = (
        wording.outcome(report, node),
        overview.speed(*wording.first_token(node)),
        overview.path(node),
    )
    states = list(dict.fromkeys(words(each["kind"]) for each in node.get("findings", ()))) or [outcome]
    states += ["out of service"] * (wording.out_of_service(node) and "not serving" not in states)
    states += ["in maintenance"] * (bool(node.get("maintenance")) and outcome != "in maintenance")
    reason = wording.reason(node)
    if note := node.get("maintenance"):
        reason = reason if node["message"] else note["reason"]
    elif node["outcome"] == "in_progress":
        reason = "".join(f"Last step that has ended: {span.title}." for span in timeline.spans(node)[-1:])
    fields = {
        "outcome": list(dict.fromkeys([outcome, *states, *(["slower"] if speed and speed.trend == "slower" else [])])),
        "path": [path],
        "wave": [str(node["wave"])] if node["wave"] else [],
        "patch": [patch for patch, each in node["patches"].items() if each["state"] in ("applied", "satisfied")],
    }
    panels = [panel for panel in _panels(node, change) if panel.rows or panel.lead or panel.small]
    message = node["message"] if "\n" in node["message"].strip() else ""
    return Line(name, states, path, reason, speed, message, panels, fields)


def lines(report: Mapping[str, Any], changes: Mapping[str, tuple[str, ...]]) -> list[Line]:
    """Trouble comes first, and then what deserves a look."""
    urgent = {each["node"]: place for place, each in enumerate(report["attention"])}

    def order(line: Line) -> tuple[int, bool, bool]:
        present = {"out of service", "in progress"}.isdisjoint(line.states)
        return urgent.get(line.name, len(urgent)), present, line.path != "mixed"

    return sorted((_line(report, name, changes.get(name, ())) for name in report["nodes"]), key=order)


def filters(found: Sequence[Line]) -> dict[str, list[tuple[str, int]]]:
    """Each field's values, with the number of nodes that have them."""
    fields = found[0].fields if found else ()
    counts = {field: Counter(value for line in found for value in line.fields[field]) for field in fields}
    return {
        field: sorted(values.items(), key=lambda pair: pair[0].zfill(6) if field == "wave" else pair[0])
        for field, values in counts.items()
    }
