"""The fleet at a glance: what needs attention, the totals, and which nodes have which patches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from ..._rollout.state import NodeReport, some
from .. import wording
from .markup import Html, label, links, section, table, tag


def headline(report: Mapping[str, Any]) -> str:
    total, urgent = len(report["nodes"]), len(report["attention"])
    prefix = "Audit: " if report["audit"] else "Plan: " if report["check_mode"] else ""
    outcomes = Counter(node["outcome"] for node in report["nodes"].values())
    if urgent:
        return f"{prefix}{urgent:,} of {wording.count(total)} {'needs' if urgent == 1 else 'need'} attention"
    if report["halted"]:
        return "Plan: the rollout would halt" if report["check_mode"] else "The rollout halted"
    waiting = "would change" if report["check_mode"] else "not reached"
    for outcome, words in (("upgraded", "upgraded"), ("rolled_back", "rolled back"), ("not_reached", waiting)):
        if outcomes[outcome]:
            return f"{prefix}{outcomes[outcome]:,} of {wording.count(total)} {words}"
    return f"{prefix}{wording.count(total)} {'in order' if report['audit'] else 'unchanged'}"


def _alert(state: str, names: list[str], message: str) -> Html:
    first = wording.gist(message)
    more = tag("details", tag("summary", "In full"), tag("pre", message)) if first != message else None
    return tag("div.alert", label(state), tag("div", links(names) if names else None, tag("p", first), more))


def attention(report: Mapping[str, Any]) -> Html | None:
    """Nodes with the same trouble share an entry."""
    alike = wording.grouped(report["attention"], lambda each: (each["outcome"], each["message"]))
    alerts = [_alert(outcome, [each["node"] for each in group], message) for (outcome, message), group in alike.items()]
    alerts += [_alert("halted", [], report["halted"])] if report["halted"] else []
    alerts += [_alert("note", [], note) for note in wording.notes(report["nodes"])]
    title = "Notes" if report["ok"] else "Needs attention"
    return section("attention", title, "", tag("div.card.scrolls", alerts)) if alerts else None


def _shares(title: str, states: Iterable[str]) -> Html | None:
    counts = Counter(states).most_common()
    stack = tag("div.stack", (tag("i", kind=state, style=f"flex:{number}") for state, number in counts))
    legend = (
        tag("span", tag("b", f"{number:,}"), " ", state.replace("_", " "), kind=state) for state, number in counts
    )
    return tag("div.card", tag("h3", title), stack, tag("div.legend", legend)) if counts else None


def _first_token(nodes: Iterable[NodeReport]) -> Html | None:
    timed = [pair for pair in map(wording.first_token, nodes) if pair[1]]
    compared = [pair for pair in timed if pair[0]]
    if not timed:
        return None
    sides = ([seconds for seconds in side if seconds] for side in zip(*(compared or timed), strict=True))
    figure = " → ".join(wording.duration(median(side)) for side in sides if side)
    basis = f"median of {wording.count(len(compared or timed))}{', before and after' if compared else ''}"
    return tag("div.card", tag("h3", "Time to first token"), tag("div.figure", figure), tag("div.hint", basis))


def totals(report: Mapping[str, Any]) -> Html:
    nodes = report["nodes"].values()
    outcomes = _shares("Outcome", (node["outcome"] for node in nodes))
    paths = _shares("Prefill path", (node["prefill"]["path"] for node in nodes if wording.observed(node)))
    decodes = _shares("Decode path", (path["path"] for path in map(wording.decode, nodes) if path))
    return tag("section", outcomes, paths, decodes, _first_token(nodes), id="totals")


def _patch_set(node: NodeReport) -> tuple[str, tuple[tuple[str, str, str], ...]]:
    patches = tuple(sorted((name, each["state"], each["reason"]) for name, each in node["patches"].items()))
    return wording.installs(node), patches


def _patch(name: str, state: str, reason: str) -> Html:
    return label(state, name if state == "applied" else f"{name}: {state.replace('_', ' ')}", title=reason or state)


def patches(report: Mapping[str, Any]) -> Html | None:
    nodes = report["nodes"]
    groups = wording.grouped((name for name in nodes if nodes[name]["generation"]), lambda n: _patch_set(nodes[n]))
    rows = [
        (
            (tag("b", wording.count(len(names))), links(names)),
            (engine, tag("div.hint.code", some(sorted({nodes[name]["generation"] for name in names}), 3))),
            tag("div.labels", [_patch(*each) for each in found] or "none"),
        )
        for (engine, found), names in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    body = tag("div.card.scrolls", table(("Nodes", "Engine and generation", "Patches"), rows))
    return section("patches", "Nodes by patches", wording.count(len(rows), "set"), body) if rows else None
