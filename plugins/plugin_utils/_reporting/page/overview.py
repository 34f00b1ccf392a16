"""The fleet at a glance: its totals, and which nodes have which patches."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from statistics import median

from ....module_utils._base.text import first_few
from ..._rollout.state import Json, NodeReport
from .. import review, wording
from .rows import PanelRow

_SAME_SPEED_RATIO = 1.1  # two times within this ratio count as the same
UNCHECKED = "not checked"


@dataclass(frozen=True)
class Speed:
    """A time compared with an earlier one, in the words that the page shows."""

    trend: str  # faster, slower or empty
    verdict: str  # the prominent text, such as "about the same"
    figures: str  # the small text beside it, such as both times


@dataclass(frozen=True)
class FirstToken:
    """The fleet's median time to the first token, before and after the run."""

    speed: Speed
    nodes: int  # how many nodes the medians cover
    slower: list[str]  # the names of the nodes that became slower


@dataclass(frozen=True)
class PatchSet:
    """A group of nodes that have the same engine version and the same patches."""

    nodes: list[str]
    engine: str
    generations: str  # the first few hashes of their patched files
    applied: list[str]
    others: list[PanelRow]  # the patches in any state but `applied`


def state(report: Json) -> str:
    """Return the word for the run's overall state, which decides the headline's colour."""
    if any(map(wording.out_of_service, report["nodes"].values())):
        return "failed"
    if report.get("in_progress") and not report["halted"]:
        return "in progress"
    if not report["ok"]:
        return "halted"
    return "plan" if report["check_mode"] else "ok"


def prefill_path(node: NodeReport) -> str:
    return str(node["prefill"]["path"]) if wording.has_prefill_path(node) else UNCHECKED


def decode_path(node: NodeReport) -> str:
    decode = wording.decode(node)
    return str(decode["path"]) if decode else UNCHECKED


def shares(report: Json) -> dict[str, list[tuple[str, int]]]:
    """Return how many nodes have each outcome and each path. The numbers under one title add up to the fleet."""
    nodes = report["nodes"].values()
    by_title = {
        "Outcome": Counter(wording.outcome(report, node) for node in nodes),
        "Prefill path": Counter(map(prefill_path, nodes)),
        "Decode path": Counter(map(decode_path, nodes)),
    }
    return {title: counts.most_common() for title, counts in by_title.items() if counts.keys() - {UNCHECKED}}


def changes(report: Json) -> list[tuple[list[str], list[str]]]:
    """Return the plan as `review.groups` describes it.

    For a run outside check mode, this is what the run set out to change. The nodes' real outcomes are masked, so that a
    failure doesn't replace the description.
    """
    pending = {name: node for name, node in report["nodes"].items() if node.get("plan", {}).get("pending")}
    if report["check_mode"]:
        return review.groups(report) if pending else []
    planned = {name: {**node, "outcome": "not_reached"} for name, node in pending.items()}
    return review.groups({**report, "nodes": planned, "attention": []})


def speed(before: float | None, after: float | None) -> Speed | None:
    """Return how a time compares with the earlier one, or None if there is no time."""
    if not after:
        return None
    if not before:
        return Speed(trend="", verdict=wording.duration(after), figures="no earlier time")
    figures = f"{wording.duration(before)} → {wording.duration(after)}"
    ratio = max(before, after) / min(before, after)
    if ratio < _SAME_SPEED_RATIO:
        return Speed(trend="", verdict="about the same", figures=figures)
    trend = "faster" if after < before else "slower"
    return Speed(trend, f"{ratio:.1f}\N{MULTIPLICATION SIGN} {trend}", figures)


def speed_of(node: NodeReport) -> Speed | None:
    """Return how the node's time to the first token has changed. For a rolled-back node, return only the time."""
    before, after = wording.first_token(node)
    if after and wording.is_restored(node):
        return Speed(trend="", verdict=wording.duration(after), figures="of the restored release")
    return speed(before, after)


def first_token(report: Json) -> FirstToken | None:
    """Return the median time to the first token, before and after the run, or None if no node was timed.

    Nodes without an earlier time count only if no node has one. A node that was rolled back is left out, since its time
    isn't that of the new release.
    """
    times = []
    slower = []
    for name, node in report["nodes"].items():
        before, after = wording.first_token(node)
        own_speed = None if wording.is_restored(node) else speed(before, after)
        if own_speed:
            times.append((before or 0, after or 0))
        if own_speed and own_speed.trend == "slower":
            slower.append(name)
    if not times:
        return None
    counted = [(before, after) for before, after in times if before] or times
    befores, afters = zip(*counted, strict=True)
    overall = speed(median(befores), median(afters))
    return FirstToken(overall, len(counted), slower) if overall else None


def patch_sets(report: Json) -> list[PatchSet]:
    """Return the groups of nodes that have the same engine and patches, the largest first."""
    nodes = report["nodes"]
    read = [name for name, node in nodes.items() if node["generation"]]
    unread = [name for name, node in nodes.items() if not node["generation"]]
    sets = []
    for (engine, patches), names in wording.grouped(read, lambda name: _engine_and_patches(nodes[name])).items():
        generations = sorted({nodes[name]["generation"] for name in names} - {"0"})
        applied = [patch.name for patch in patches if patch.state == "applied"]
        others = [patch for patch in patches if patch.state != "applied"]
        sets.append(PatchSet(names, engine, first_few(generations, 3), applied, others))
    sets.sort(key=lambda patch_set: len(patch_set.nodes), reverse=True)
    if sets and unread:
        sets.append(PatchSet(unread, engine="", generations="", applied=[], others=[PanelRow("Patches", "not read")]))
    return sets


def patch_rows(node: NodeReport) -> tuple[PanelRow, ...]:
    """Return a row for each of the node's patches."""
    statuses = node["patches"].items()
    return tuple(PanelRow(name, wording.words(status["state"]), status["reason"]) for name, status in statuses)


def _engine_and_patches(node: NodeReport) -> tuple[str, tuple[PanelRow, ...]]:
    engine = ", ".join(f"{package} {install['version']}" for package, install in node.get("installs", {}).items())
    return engine, tuple(row for row in sorted(patch_rows(node)) if row.state != "absent" or row.text)
