"""Compute the coordinates for a plot of one measure against prompt length. The page's template draws it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .._rollout.state import Json
from . import text
from .figures import Measure

WIDTH = 340
HEIGHT = 170
LEFT = 58
_RIGHT = 318
_TOP = 12
BOTTOM = 144
_LABEL_WIDTH = 44


@dataclass(frozen=True)
class Plot:
    """The points and axis labels of a plot, in the SVG's coordinates."""

    lines: dict[str, list[tuple[float, float]]]  # by release
    lengths: list[tuple[float, str]]  # the x and the text of each label on the horizontal axis
    levels: list[tuple[float, str]]  # the y and the text of each label on the vertical axis


def plot(measure: Measure, figures: Sequence[Json]) -> Plot:
    """Return the plot of the medians at two or more lengths. Both axes are logarithmic."""
    releases = ("running", "candidate")
    medians = [figure[release]["median"] for figure in figures for release in releases]
    lowest = min(medians) / 1.1
    highest = max(medians) * 1.1
    shortest = figures[0]["length"]
    longest = figures[-1]["length"]

    def across(length: int) -> float:
        return round(LEFT + 10 + (_RIGHT - LEFT - 10) * _log_position(length, shortest, longest), 1)

    def down(value: float) -> float:
        return round(BOTTOM - (BOTTOM - _TOP) * _log_position(value, lowest, highest), 1)

    lengths: list[tuple[float, str]] = []
    for figure in reversed(figures):
        if not lengths or lengths[-1][0] - across(figure["length"]) >= _LABEL_WIDTH:
            lengths.append((across(figure["length"]), f"{figure['length']:,}"))
    levels = [lowest * (highest / lowest) ** (step / 3) for step in range(4)]
    return Plot(
        {name: [(across(figure["length"]), down(figure[name]["median"])) for figure in figures] for name in releases},
        lengths,
        [(down(level), text.amount(measure, level)) for level in levels],
    )


def _log_position(value: float, low: float, high: float) -> float:
    """Return where the value lies on a logarithmic axis, from 0 at `low` to 1 at `high`."""
    return math.log(value / low) / math.log(high / low) if high > low else 0.5
