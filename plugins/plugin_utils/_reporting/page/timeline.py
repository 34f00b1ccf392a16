"""The waves over time, with a lane for each node. A large rollout shows each wave's slowest node and its failures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils._base.vocabulary import Goal, Step
from ..._rollout.results import reported_names
from ..._rollout.state import Json, NodeReport

_MOST_LANES = 16  # a rollout of more nodes is abridged
_FAILED_LANES = 3  # the most failed nodes that an abridged wave shows
_MOST_TICKS = 7
_LABELLED_SHARE = 0.85  # ticks stop at this share of the axis, since a later one has no room for its label
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
# The steps that are drawn in a node's lane, by the phase whose colour and name they get.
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
_LISTED_WITHOUT_A_LANE = (Step.PLAN, "audit_info", Step.LOCK, Step.KEEP_RELEASE)


class Span(NamedTuple):
    """A period in which a node made one step, or several consecutive steps with the same title."""

    title: str
    lane: str  # the phase that it is drawn as, such as "drain" or "failed". Empty if it is only listed
    start: float
    end: float
    failed: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class DrawnWave:
    """One wave of the timeline."""

    nodes: Sequence[str]
    lanes: dict[str, list[Span]]  # by the name of each node that is shown
    seconds: float
    longest: tuple[str, Span] | None  # the wave's longest step, with its node's name


@dataclass(frozen=True)
class Timeline:
    """What the template needs to draw the run."""

    waves: list[DrawnWave]
    start: float
    seconds: float
    ticks: range
    legend: list[str]
    abridged: bool


def of(report: Json) -> Timeline:
    """Return the run's timeline."""
    lanes = _lanes(report["nodes"])
    urgent = {trouble["node"] for trouble in report["attention"]}
    is_abridged = len(lanes) > _MOST_LANES
    waves = []
    for names in report["waves"]:
        own = {name: lanes[name] for name in names if name in lanes}
        shown = _abridged_lanes(own, urgent) if own and is_abridged else own
        waves.append(DrawnWave(names, shown, _overall_span(own).seconds, _longest(own)))
    whole = _overall_span(lanes)
    used = {span.lane for drawn in lanes.values() for span in drawn}
    legend = [lane for lane in (*_STEPS_IN_LANE, "rollback", "failed") if lane in used]
    return Timeline(waves, whole.start, whole.seconds or 1, _ticks(whole.seconds), legend, is_abridged)


def spans(node: NodeReport) -> list[Span]:
    """Return the node's steps under the titles that the page shows. Consecutive steps with one title are merged."""
    merged: list[Span] = []
    steps = node.get("steps", ())
    rolls_back = node["outcome"] == "rolled_back" and not any(step.get("failed") for step in steps)
    for step in steps:
        span = _span(step, rolls_back)
        rolls_back = rolls_back or bool(step.get("failed"))
        if span and merged and merged[-1].title == span.title and not merged[-1].failed:
            merged[-1] = span._replace(start=merged[-1].start)
        elif span:
            merged.append(span)
    return merged


def longest(nodes: Mapping[str, NodeReport]) -> tuple[str, Span] | None:
    """Return the name of the node that had the run's longest step, and that step."""
    return _longest(_lanes(nodes))


def _span(step: Json, rolls_back: bool) -> Span | None:
    """Return a step's span, or None for one that isn't worth listing.

    A restart and a comparison also start the last good release, so `rolls_back` says whether that is a rollback.
    """
    lane = _LANES.get(step["step"], "")
    if not lane and step["step"] not in _LISTED_WITHOUT_A_LANE:
        return None
    title = _TITLES.get(step["step"], lane.capitalize())
    if step["target"] == Goal.LAST_GOOD and rolls_back:
        title = f"Rollback: {title.lower()}"
        lane = "rollback" if lane else ""
    failed = bool(step.get("failed"))
    if failed and lane:
        lane = "failed"
    return Span(title, lane, step["started"], step["finished"], failed)


def _lanes(nodes: Mapping[str, NodeReport]) -> dict[str, list[Span]]:
    """Return the spans to draw, for each node of a wave that has any."""
    lanes = {name: [span for span in spans(node) if span.lane] for name, node in nodes.items() if node["wave"]}
    return {name: drawn for name, drawn in lanes.items() if drawn}


def _abridged_lanes(lanes: Mapping[str, list[Span]], urgent: set[str]) -> dict[str, list[Span]]:
    """Return the lanes of a wave's first failures, and that of its slowest node."""
    failed = [name for name in lanes if name in urgent]
    slowest = max(lanes, key=lambda name: (lanes[name][-1].end, name))
    return {name: lanes[name] for name in (*failed[:_FAILED_LANES], slowest)}


def _longest(lanes: Mapping[str, list[Span]]) -> tuple[str, Span] | None:
    named_spans = ((name, span) for name, drawn in lanes.items() for span in drawn)
    return max(named_spans, key=lambda named_span: named_span[1].seconds, default=None)


def _overall_span(lanes: Mapping[str, list[Span]]) -> Span:
    """Return a span from the first start to the last end."""
    start = min((drawn[0].start for drawn in lanes.values()), default=0)
    end = max((drawn[-1].end for drawn in lanes.values()), default=0)
    return Span(title="", lane="", start=start, end=end)


def _ticks(seconds: float) -> range:
    """Return the seconds to mark on the axis."""
    interval = next((tick for tick in _TICKS if seconds / tick <= _MOST_TICKS), _TICKS[-1])
    return range(0, int(seconds * _LABELLED_SHARE) + 1, interval)
