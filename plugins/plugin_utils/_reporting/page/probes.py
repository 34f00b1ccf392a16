"""The probe's verdicts and timings: of one node, and summed up over the fleet."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ..._rollout.state import Json, NodeReport
from .. import kernels, wording
from .rows import Panel, PanelRow


@dataclass(frozen=True)
class ShapeTime:
    """One kernel's median time on one class of shape."""

    shape: str
    seconds: float
    share: float  # this time divided by the slowest kernel's
    fastest: bool


@dataclass(frozen=True)
class KernelSummary:
    """One kernel's verdicts and times, over all nodes that have one model of card."""

    name: str
    path: str
    verdicts: list[tuple[str, int]]  # each with its number of nodes
    timings: list[ShapeTime]


@dataclass(frozen=True)
class CardSummary:
    """The probe's results for one model of card."""

    name: str
    kernels: list[KernelSummary]
    untried: list[str]  # the kernels that no node tried


def of_node(node: NodeReport) -> Panel:
    """Return the panel with the verdict on each of the node's patches and kernels."""
    patch_rows = [
        PanelRow(patch, verdict, kernels.accuracy(node["checks"][patch]["reason"] or ""))
        for patch, verdict in wording.probe_verdicts(node).items()
    ]
    return Panel("Probe", (*patch_rows, *map(_kernel_row, _verdicts([node]))))


def cards(report: Json) -> list[CardSummary]:
    """Return the fleet's verdicts and median times for each model of card."""
    by_card = wording.grouped(_verdicts(report["nodes"].values()), lambda verdict: verdict["card"])
    return [_card_summary(card, verdicts) for card, verdicts in by_card.items()]


def _verdicts(nodes: Iterable[NodeReport]) -> list[Json]:
    return [verdict for node in nodes for check in node.get("checks", {}).values() for verdict in check["kernels"]]


def _milliseconds(verdict: Json) -> Mapping[str, float]:
    """Return the time of one call, by its shape."""
    return verdict.get("timings") or {}


def _kernel_row(verdict: Json) -> PanelRow:
    """Return a kernel's row: its verdict, its accuracy and its time for each class of shape."""
    times = [
        f"{kernels.SHAPES.get(shape, shape)} {wording.duration(ms / 1000)}"
        for shape, ms in _milliseconds(verdict).items()
    ]
    parts = (kernels.accuracy(verdict.get("reason") or ""), ", ".join(times))
    return PanelRow(verdict["kernel"], wording.words(verdict["verdict"]), " · ".join(filter(None, parts)))


def _card_summary(card: str, verdicts: list[Json]) -> CardSummary:
    """Sum up the verdicts on one model of card. A kernel that no node tried is only named."""
    by_kernel = wording.grouped(verdicts, lambda verdict: verdict["kernel"])
    untried = [name for name, own in by_kernel.items() if {verdict["verdict"] for verdict in own} == {"not_tried"}]
    medians = {name: _medians(own) for name, own in by_kernel.items() if name not in untried}
    summaries = []
    for name, times in medians.items():
        path = "triton" if by_kernel[name][0]["family"] == "triton" else "fallback"
        counts = Counter(wording.words(verdict["verdict"]) for verdict in by_kernel[name])
        timings = [_shape_time(shape, ms, list(medians.values())) for shape, ms in times.items()]
        summaries.append(KernelSummary(name, path, counts.most_common(), timings))
    return CardSummary(card, summaries, untried)


def _medians(verdicts: Iterable[Json]) -> dict[str, float]:
    """Return one kernel's median time, by its shape."""
    by_shape = defaultdict(list)
    for verdict in verdicts:
        for shape, ms in _milliseconds(verdict).items():
            by_shape[shape].append(ms)
    return {shape: median(by_shape[shape]) for shape in sorted(by_shape)}


def _shape_time(shape: str, ms: float, all_medians: Sequence[Mapping[str, float]]) -> ShapeTime:
    """Return a kernel's time on a shape, compared with the other kernels' times on that shape."""
    all_times = [medians[shape] for medians in all_medians if shape in medians]
    is_fastest = len(all_times) > 1 and ms == min(all_times)
    return ShapeTime(kernels.SHAPES.get(shape, shape), ms / 1000, ms / (max(all_times) or 1), is_fastest)
