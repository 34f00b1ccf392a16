"""The checks' verdicts and timings: of one node, and summed up over the fleet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from ..._rollout.state import NodeReport
from .. import wording
from .markup import Html, bar, label, section, table, tag

Verdict = Mapping[str, Any]


def _verdicts(nodes: Iterable[NodeReport]) -> list[Verdict]:
    return [kernel for node in nodes for check in node.get("checks", {}).values() for kernel in check["kernels"]]


def _timings(verdict: Verdict) -> Mapping[str, float]:
    return verdict.get("timings") or {}


def of_node(node: NodeReport) -> Html | None:
    rows = [
        (
            each["kernel"],
            label(each["verdict"]),
            ", ".join(f"{shape} {wording.duration(ms / 1000)}" for shape, ms in _timings(each).items()),
            each.get("reason"),
        )
        for each in _verdicts([node])
    ]
    return table(("Probed kernel", "Verdict", "Timings", "Reason"), rows) if rows else None


def _medians(verdicts: Iterable[Verdict]) -> dict[str, float]:
    by_shape = wording.grouped((pair for each in verdicts for pair in _timings(each).items()), lambda pair: pair[0])
    return {shape: median(ms for _, ms in pairs) for shape, pairs in by_shape.items()}


def _timing(ms: float | None, rivals: list[float], family: str) -> Html | None:
    if not ms:
        return None
    figure = tag("b" if ms == min(rivals) else "span", wording.duration(ms / 1000))
    return tag("span.bars", figure, bar(ms / max(rivals), "triton" if family == "triton" else "fallback"))


def _card(card: str, verdicts: list[Verdict]) -> Html:
    """A kernel that no node tried is only named."""
    kernels = wording.grouped(verdicts, lambda each: each["kernel"])
    untried = [name for name, found in kernels.items() if all(each["verdict"] == "not_tried" for each in found)]
    medians = {name: _medians(found) for name, found in kernels.items() if name not in untried}
    shapes = sorted({shape for times in medians.values() for shape in times})
    rivals = {shape: [times[shape] for times in medians.values() if shape in times] for shape in shapes}
    rows = []
    for name, times in medians.items():
        counts = Counter(each["verdict"] for each in kernels[name]).most_common()
        labels = tag("span.labels", (label(state, f"{n:,} {state.replace('_', ' ')}") for state, n in counts))
        family = kernels[name][0]["family"]
        rows.append((name, labels, *(_timing(times.get(shape), rivals[shape], family) for shape in shapes)))
    rest = tag("p.hint", f"Not tried: {', '.join(untried)}") if untried else None
    return tag("div.card.scrolls", table((f"Kernel on {card}", "Verdicts", *shapes), rows), rest)


def render(report: Mapping[str, Any]) -> Html | None:
    cards = wording.grouped(_verdicts(report["nodes"].values()), lambda each: each["card"])
    hint = "median over the nodes, extrapolated to the largest shape of each class"
    return section("probes", "Probe timings", hint, (_card(*each) for each in cards.items())) if cards else None
