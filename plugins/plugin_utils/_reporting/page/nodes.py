"""A line for each node, which opens to its ranks and its verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..._rollout.state import Json, NodeReport
from .. import wording
from . import probes
from .markup import Html, anchor, bar, label, section, table, tag

_HEADER = ("Node", "Outcome", "Path by rank", "Reason", "First token: before, after")
_FILTER = Html('<input id="filter" type="search" aria-label="Filter nodes" placeholder="Filter by name, path, reason">')


def _calls(by_kernel: Mapping[str, int] | None) -> str:
    return ", ".join(f"{kernel} {calls:,}" for kernel, calls in (by_kernel or {}).items())


def _marks(path: Json) -> list[Html]:
    return [
        tag("i.rank", rank["rank"], kind=rank["path"], title=f"{rank['path']}: {rank['reason']}")
        for rank in path["ranks"]
    ]


def _path(node: NodeReport) -> Html:
    prefill, decode = node["prefill"], wording.decode(node)
    path = tag("b", prefill["path"], kind=prefill["path"]) if wording.observed(node) else None
    decoding = (tag("span.hint", "· decode"), _marks(decode), tag("span.hint", decode["kernel"])) if decode else None
    checks = [label(verdict, f"{patch}: {verdict}") for patch, verdict in wording.checks(node).items()]
    gate = Counter(outcome for _, outcome, _ in wording.gate(node))
    checks += [label(outcome, f"{number} {outcome.replace('_', ' ')}") for outcome, number in gate.items()]
    return tag("span.labels", _marks(prefill), path, tag("span.hint", prefill["kernel"]), decoding, checks)


def _ranks(title: str, path: Json | None) -> Html | None:
    rows = [
        (r["rank"], label(r["path"]), r["kernel"], _calls(r["calls"]), _calls(r.get("cached_calls")), r["reason"])
        for r in (path["ranks"] if path else ())
    ]
    return table(("Rank", title, "Kernel", "Calls", "On cached context", "Reason"), rows) if rows else None


def _first_token(node: NodeReport, longest: float) -> Html:
    sides = zip(("before", "after"), wording.first_token(node), strict=True)
    return tag("span.bars", ((tag("span", wording.duration(s)), bar(s / longest, side)) for side, s in sides if s))


def _details(node: NodeReport) -> Html:
    gate, timers = [(name, label(outcome), why) for name, outcome, why in wording.gate(node)], wording.timers(node)
    places = [f"{package} {each['version']} in {each['path']}" for package, each in node.get("installs", {}).items()]
    generation = [f"generation {node['generation']}"] if node["generation"] else []
    wave = [f"wave {node['wave']}"] if node["wave"] else []
    return tag(
        "div.inside",
        tag("p.hint", " · ".join(wave + generation + places)),
        tag("pre", node["message"]) if node["message"] else None,
        _ranks("Prefill path", node["prefill"]),
        _ranks("Decode path", wording.decode(node)),
        table(("Check", "Outcome", "Why"), gate) if gate else None,
        table(("Attention timer", "Calls", "Total"), timers) if timers else None,
        probes.of_node(node),
    )


def _line(name: str, node: NodeReport, longest: float) -> Html:
    states = [each["kind"] for each in node.get("findings", ())] or [node["outcome"]]
    summary = tag(
        "summary.line",
        tag("b", name),
        tag("span.labels", map(label, states)),
        _path(node),
        tag("span.reason", wording.reason(node)),
        _first_token(node, longest),
    )
    return tag("details.node", summary, _details(node), id=anchor(name))


def render(report: Mapping[str, Any]) -> Html:
    nodes = report["nodes"]
    urgent = {each["node"]: place for place, each in enumerate(report["attention"])}
    order = sorted(nodes, key=lambda name: (urgent.get(name, len(urgent)), nodes[name]["prefill"]["path"] != "mixed"))
    longest = max((seconds or 0 for node in nodes.values() for seconds in wording.first_token(node)), default=0)
    header = tag("div.line.header", (tag("span", title) for title in _HEADER))
    lines = (_line(name, nodes[name], longest) for name in order)
    hint = tag("span", wording.count(len(nodes)), id="shown"), _FILTER
    return section("nodes", "Prefill paths", hint, tag("div.card.scrolls", header, lines))
