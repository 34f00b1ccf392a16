"""The checks' verdicts and timings: of one node, and summed up over the fleet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from ..._rollout.state import NodeReport
from .. import kernels, wording
from .rows import Panel, Row, words

Verdict = Mapping[str, Any]


@dataclass(frozen=True)
class Timing:
    shape: str
    seconds: float
    share: float  # of the slowest kernel's
    fastest: bool


@dataclass(frozen=True)
class Kernel:
    name: str
    path: str
    verdicts: list[tuple[str, int]]
    timings: list[Timing]


@dataclass(frozen=True)
class Card:
    name: str
    kernels: list[Kernel]
    untried: list[str]


def _verdicts(nodes: Iterable[NodeReport]) -> list[Verdict]:
    return [kernel for node in nodes for check in node.get("checks", {}).values() for kernel in check["kernels"]]


def _timings(verdict: Verdict) -> Mapping[str, float]:
    return verdict.get("timings") or {}


def _row(verdict: Verdict) -> Row:
    times = (f"{kernels.SHAPES.get(s, s)} {wording.duration(ms / 1000)}" for s, ms in _timings(verdict).items())
    parts = (kernels.accuracy(verdict.get("reason") or ""), ", ".join(times))
    return Row(verdict["kernel"], words(verdict["verdict"]), " · ".join(filter(None, parts)))


def of_node(node: NodeReport) -> Panel:
    checks = [
        Row(patch, verdict, kernels.accuracy(node["checks"][patch]["reason"] or ""))
        for patch, verdict in wording.checks(node).items()
    ]
    return Panel("Probe", (*checks, *map(_row, _verdicts([node]))))


def _medians(verdicts: Iterable[Verdict]) -> dict[str, float]:
    by_shape = wording.grouped((pair for each in verdicts for pair in _timings(each).items()), lambda pair: pair[0])
    return {shape: median(ms for _, ms in pairs) for shape, pairs in sorted(by_shape.items())}


def _card(card: str, verdicts: list[Verdict]) -> Card:
    """A kernel that no node tried is only named."""
    by_name = wording.grouped(verdicts, lambda each: each["kernel"])
    untried = [name for name, found in by_name.items() if all(each["verdict"] == "not_tried" for each in found)]
    medians = {name: _medians(found) for name, found in by_name.items() if name not in untried}
    found = []
    for name, times in medians.items():
        timings = []
        for shape, ms in times.items():
            rivals = [other[shape] for other in medians.values() if shape in other]
            fastest = ms == min(rivals) and len(rivals) > 1
            timings.append(Timing(kernels.SHAPES.get(shape, shape), ms / 1000, ms / (max(rivals) or 1), fastest))
        counts = Counter(words(each["verdict"]) for each in by_name[name]).most_common()
        found.append(Kernel(name, "triton" if by_name[name][0]["family"] == "triton" else "fallback", counts, timings))
    return Card(card, found, untried)


def cards(report: Mapping[str, Any]) -> list[Card]:
    by_card = wording.grouped(_verdicts(report["nodes"].values()), lambda each: each["card"])
    return [_card(*each) for each in by_card.items()]
