"""The waves over time, with a lane for each node. A large rollout shows each wave's slowest node and its failures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....module_utils._base.vocabulary import Goal, Step
from ..._rollout.results import reported_names
from ..._rollout.state import NodeReport

_ALL_LANES = 16
_FAILED_LANES = 3  # in one wave
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_STEPS_IN_LANE = {
    "drain": (Step.NOTE_DRAIN, Step.TAKE_OUT, Step.IDLE),
    "stop": (Step.STOP,),
    "patch": (Step.PATCH,),
    "probe": (Step.PROBE,),
    "start": (Step.START,),
    "gate": (Step.ASK_OLD_SERVER, Step.GATE, Step.TIME_WORKLOAD, Step.SOAK),
    "return": (Step.BEGIN_RETURN, Step.PUT_BACK, Step.END_RETURN),
}
_LANES = {name: lane for lane, steps in _STEPS_IN_LANE.items() for step in steps for name in reported_names(step)}
_TITLES = {
    Step.PLAN: "Plan",
    "audit_info": "Audit",
    Step.LOCK: "Lock",
    Step.STOP: "Stop the server",
    Step.START: "Start the server",
    Step.SOAK: "Soak",
    Step.KEEP_RELEASE: "Keep the release",
}
_OUTSIDE = (Step.PLAN, "audit_info", Step.LOCK, Step.KEEP_RELEASE)  # the steps without a lane that are listed


class Span(NamedTuple):
    title: str
    lane: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Wave:
    nodes: Sequence[str]
    lanes: dict[str, list[Span]]
    seconds: float
    longest: tuple[str, Span] | None


@dataclass(frozen=True)
class Timeline:
    waves: list[Wave]
    start: float
    seconds: float
    ticks: range
    legend: list[str]
    abridged: bool


def spans(node: NodeReport) -> list[Span]:
    """The node's steps as an operator names them. Those that follow each other under one name are one."""
    found: list[Span] = []
    for step in node.get("steps", ()):
        lane = _LANES.get(step["step"], "")
        if lane or step["step"] in _OUTSIDE:
            title = _TITLES.get(step["step"], lane.capitalize())
            if step["target"] == Goal.LAST_GOOD:
                title, lane = f"Rollback: {title.lower()}", lane and "rollback"
            start = found.pop().start if found and found[-1].title == title else step["started"]
            found.append(Span(title, lane, start, step["finished"]))
    return found


def _lanes(nodes: Mapping[str, NodeReport]) -> dict[str, list[Span]]:
    changed = {name: node for name, node in nodes.items() if node["wave"]}
    return {name: drawn for name, node in changed.items() if (drawn := [span for span in spans(node) if span.lane])}


def _longest(lanes: Mapping[str, list[Span]]) -> tuple[str, Span] | None:
    every = ((name, span) for name, drawn in lanes.items() for span in drawn)
    return max(every, key=lambda pair: pair[1].seconds, default=None)


def longest(nodes: Mapping[str, NodeReport]) -> tuple[str, Span] | None:
    return _longest(_lanes(nodes))


def _extent(lanes: Mapping[str, list[Span]]) -> Span:
    start = min((drawn[0].start for drawn in lanes.values()), default=0)
    return Span("", "", start, max((drawn[-1].end for drawn in lanes.values()), default=0))


def of(report: Mapping[str, Any]) -> Timeline:
    lanes, urgent = _lanes(report["nodes"]), {each["node"] for each in report["attention"]}
    abridged, waves = len(lanes) > _ALL_LANES, []
    for names in report["waves"]:
        shown = own = {name: lanes[name] for name in names if name in lanes}
        if own and abridged:
            slowest = max((drawn[-1].end, name) for name, drawn in own.items())[1]
            shown = {name: own[name] for name in (*[name for name in own if name in urgent][:_FAILED_LANES], slowest)}
        waves.append(Wave(names, shown, _extent(own).seconds, _longest(own)))
    whole = _extent(lanes)
    step = next((tick for tick in _TICKS if whole.seconds / tick <= 7), _TICKS[-1])
    used = {span.lane for drawn in lanes.values() for span in drawn}
    legend = [lane for lane in (*dict.fromkeys(_LANES.values()), "rollback") if lane in used]
    return Timeline(
        waves, whole.start, whole.seconds or 1, range(0, int(whole.seconds * 0.85) + 1, step), legend, abridged
    )
