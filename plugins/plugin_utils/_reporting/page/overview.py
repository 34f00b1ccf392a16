"""The fleet at a glance: its totals, and which nodes have which patches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from ..._rollout.state import NodeReport, some
from .. import review, wording
from .rows import Row, words

_NOISE = 1.1  # two times within this ratio count as the same
UNCHECKED = "not checked"


@dataclass(frozen=True)
class Speed:
    trend: str  # faster, slower or empty
    verdict: str
    figures: str


@dataclass(frozen=True)
class FirstToken:
    speed: Speed
    nodes: int
    slower: list[str]


@dataclass(frozen=True)
class PatchSet:
    nodes: list[str]
    engine: str
    generations: str
    applied: list[str]
    others: list[Row]


def state(report: Mapping[str, Any]) -> str:
    """The word whose colour the headline has."""
    if any(map(wording.out_of_service, report["nodes"].values())):
        return "failed"
    if report.get("in_progress") and not report["halted"]:
        return "in progress"
    return "halted" if not report["ok"] else "plan" if report["check_mode"] else "ok"


def path(node: NodeReport) -> str:
    return str(node["prefill"]["path"]) if wording.has_prefill_path(node) else UNCHECKED


def shares(report: Mapping[str, Any]) -> dict[str, list[tuple[str, int]]]:
    """Each adds up to the fleet."""
    nodes = report["nodes"].values()
    counts = {
        "Outcome": Counter(wording.outcome(report, node) for node in nodes),
        "Prefill path": Counter(map(path, nodes)),
        "Decode path": Counter(found["path"] if found else UNCHECKED for found in map(wording.decode, nodes)),
    }
    return {title: each.most_common() for title, each in counts.items() if each.keys() - {UNCHECKED}}


def changes(report: Mapping[str, Any]) -> list[tuple[list[str], list[str]]]:
    """The plan in words. Of a run that went ahead, only what it meant to change, whatever came of that."""
    pending = {name: node for name, node in report["nodes"].items() if node.get("plan", {}).get("pending")}
    if report["check_mode"]:
        return review.groups(report) if pending else []
    planned = {name: {**node, "outcome": "not_reached"} for name, node in pending.items()}
    return review.groups({**report, "nodes": planned, "attention": []})


def speed(before: float | None, after: float | None) -> Speed | None:
    if not after:
        return None
    if not before:
        return Speed("", wording.duration(after), "no earlier time")
    figures = f"{wording.duration(before)} → {wording.duration(after)}"
    ratio, trend = max(before, after) / min(before, after), "faster" if after < before else "slower"
    if ratio < _NOISE:
        return Speed("", "about the same", figures)
    return Speed(trend, f"{ratio:.1f}\N{MULTIPLICATION SIGN} {trend}", figures)


def first_token(report: Mapping[str, Any]) -> FirstToken | None:
    """The medians, over the nodes that have both times if there are any."""
    timed = {name: pair for name, node in report["nodes"].items() if (pair := wording.first_token(node))[1]}
    pairs = [pair for pair in timed.values() if pair[0]] or list(timed.values())
    overall = speed(*(median(pair[side] or 0 for pair in pairs) for side in (0, 1))) if pairs else None
    slower = [name for name, pair in timed.items() if (own := speed(*pair)) and own.trend == "slower"]
    return FirstToken(overall, len(pairs), slower) if overall else None


def _patch_set(node: NodeReport) -> tuple[str, tuple[Row, ...]]:
    patches = sorted(Row(name, words(each["state"]), each["reason"]) for name, each in node["patches"].items())
    engine = ", ".join(f"{name} {each['version']}" for name, each in node.get("installs", {}).items())
    return engine, tuple(patch for patch in patches if patch.state != "absent" or patch.text)


def patch_sets(report: Mapping[str, Any]) -> list[PatchSet]:
    nodes = report["nodes"]
    groups = wording.grouped(nodes, lambda name: _patch_set(nodes[name]) if nodes[name]["generation"] else None)
    unread = groups.pop(None, [])
    found = [
        PatchSet(
            names,
            key[0],
            some(sorted({nodes[name]["generation"] for name in names} - {"0"}), 3),
            [patch.name for patch in key[1] if patch.state == "applied"],
            [patch for patch in key[1] if patch.state != "applied"],
        )
        for key, names in sorted(groups.items(), key=lambda group: -len(group[1]))
        if key
    ]
    return found + [PatchSet(unread, "", "", [], [Row("Patches", "not read")])] * bool(found and unread)
