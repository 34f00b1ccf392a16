"""The waves over time, with a lane for each node. A large rollout shows each wave's slowest node and its failures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._rollout.state import STEPS, NodeReport, some
from .. import wording
from .markup import Html, anchor, section, tag

_ALL_LANES = 16
_FAILED_LANES = 3  # in one wave
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_PHASES = {name: step.lane for name, step in STEPS.items() if step.lane}


@dataclass(frozen=True)
class Span:
    phase: str
    start: float
    end: float


def _spans(node: NodeReport) -> list[Span]:
    spans: list[Span] = []
    for step in node.get("steps", ()):
        if step["step"] in _PHASES:
            phase = "rollback" if step["target"] == "last_good" else _PHASES[step["step"]]
            start = spans.pop().start if spans and spans[-1].phase == phase else step["started"]
            spans.append(Span(phase, start, step["finished"]))
    return spans


def _lane(name: str, spans: Sequence[Span], whole: Span) -> Html:
    length = whole.end - whole.start or 1
    marks = (
        tag(
            "i",
            kind=span.phase,
            title=f"{span.phase}: {wording.duration(span.end - span.start)}",
            style=f"left:{(span.start - whole.start) / length:.2%};width:{(span.end - span.start) / length:.2%}",
        )
        for span in spans
    )
    return tag("div.lane", tag("a", name, href=f"#{anchor(name)}"), tag("div.marks", marks))


def _axis(whole: Span) -> Html:
    length = whole.end - whole.start or 1
    step = next((tick for tick in _TICKS if length / tick <= 7), _TICKS[-1])
    ticks = (
        tag("span", wording.duration(at) if at else "0", style=f"left:{at / length:.2%}")
        for at in range(0, int(length * 0.95) + 1, step)
    )
    return tag("div.wave.header", tag("span"), tag("div.lane", tag("span"), tag("div.axis", ticks)))


def _extent(lanes: Sequence[Sequence[Span]]) -> Span:
    return Span("", min(spans[0].start for spans in lanes), max(spans[-1].end for spans in lanes))


def render(report: Mapping[str, Any]) -> Html | None:
    if not report["waves"]:
        return None
    lanes = {name: spans for wave in report["waves"] for name in wave if (spans := _spans(report["nodes"][name]))}
    urgent = {each["node"] for each in report["attention"]}
    whole = _extent(list(lanes.values())) if lanes else Span("", 0, 0)
    rows = [_axis(whole)] if lanes else []
    for number, wave in enumerate(report["waves"], 1):
        shown = [name for name in wave if name in lanes]
        size, body = wording.count(len(wave)), [tag("div.hint", f"Not started: {some(wave)}")]
        if shown:
            extent = _extent([lanes[name] for name in shown])
            size += f" · {wording.duration(extent.end - extent.start)}"
            if len(lanes) > _ALL_LANES:
                slowest = max(shown, key=lambda name: lanes[name][-1].end)
                shown = list(dict.fromkeys([*[name for name in shown if name in urgent][:_FAILED_LANES], slowest]))
            body = [_lane(name, lanes[name], whole) for name in shown]
        rows.append(tag("div.wave", tag("div", tag("b", f"Wave {number} "), tag("span.hint", size)), tag("div", body)))
    used = {span.phase for spans in lanes.values() for span in spans}
    legend = (
        tag("span", phase, kind=phase) for phase in (*dict.fromkeys(_PHASES.values()), "rollback") if phase in used
    )
    which = "each wave's failures and slowest node" if len(lanes) > _ALL_LANES else None
    return section("waves", "Waves", (which, tag("div.legend", legend)), tag("div.card.scrolls", rows))
