"""A node's benchmark as a table, as JSON and as a plot."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ...module_utils._base import disk
from . import tables, wording

Measurement = Mapping[str, Any]  # the event of that name in docs/writing-patches.md

_ROW_HEIGHT = 18  # pixels, like the next three
_BAR_LEFT = 190
_LONGEST_BAR = 430
_WIDTH = 860
_ESTIMATE_LEGEND = (
    "ESTIMATE is not measured: it is the least time for those GB and GFLOP at a BI-V100's published rates."
)
_COLOURS = {"chosen": "#1a7f5a", "site": "#b4690e", "other": "#9aa5b1"}


def _by_shape(document: Mapping[str, Any]) -> dict[str, list[Measurement]]:
    """Return the measurements by shape, prefill first.

    A kernel may be measured again after another kernel has crashed. Only its latest measurement is kept.
    """
    latest = {(measurement["shape"], measurement["kernel"]): measurement for measurement in document["measurements"]}
    prefill_first = sorted(latest.values(), key=lambda measurement: measurement["work"] != "prefill")
    return wording.grouped(prefill_first, lambda measurement: measurement["shape"])


def _relative_speed(measurement: Measurement, rivals: Sequence[Measurement]) -> str:
    """Return a kernel's speed as text such as "2x NAME", or "" if it has no time or is the reference itself.

    `rivals` are all measurements of the same shape. The reference is the user's own kernel if that was timed. Otherwise
    it is the first timed kernel, since the kernel of last resort is listed first.
    """
    timed = [rival for rival in rivals if rival["ms"]]
    if not timed or not measurement["ms"]:
        return ""
    base = next((rival for rival in timed if rival["site"]), timed[0])
    if measurement is base:
        return ""
    return f"{base['ms'] / measurement['ms']:.2g}x {base['kernel']}"


def _cost_cells(measurement: Measurement) -> dict[str, str]:
    """Return the cells for a call's memory traffic, operations and estimated time. Only PyTorch kernels have them."""
    if not measurement.get("estimate_ms"):
        return {"GB": "", "GFLOP": "", "ESTIMATE": ""}
    return {
        "GB": f"{measurement['gigabytes']:,.3f}",
        "GFLOP": f"{measurement['gigaflops']:,.1f}",
        "ESTIMATE": wording.duration(measurement["estimate_ms"] / 1000),
    }


def _title(document: Mapping[str, Any]) -> str:
    setup = document["setup"]
    return f"{document['node']}: {setup.get('card')}, torch {setup.get('torch')}, {setup.get('geometry')}"


def table(document: Mapping[str, Any]) -> str:
    """Return the benchmark as text: a row for each kernel on each shape, and then the kernels that were left out."""
    rows = [
        {
            "SHAPE": shape,
            "KERNEL": measurement["kernel"],
            "TIME": wording.duration(measurement["ms"] / 1000) if measurement["ms"] else "",
            "SPEED": _relative_speed(measurement, rivals),
            "ERROR": "" if measurement["error"] is None else f"{measurement['error']:.1e}",
            "SCRATCH": "" if measurement["scratch_mib"] is None else f"{measurement['scratch_mib']:g} MiB",
            **_cost_cells(measurement),
            "NOTE": measurement["note"],
        }
        for shape, rivals in _by_shape(document).items()
        for measurement in rivals
    ]
    left_out = [f"{v['kernel']}: {v['verdict']} ({v['reason']})" for v in document["verdicts"] if v["verdict"] != "ok"]
    chosen = [f"For {work}, these verdicts choose {kernel}." for work, kernel in document["choose"].items()]
    legend = [_ESTIMATE_LEGEND] if any(row["ESTIMATE"] for row in rows) else []
    return tables.paragraphs([_title(document)], tables.table(rows), legend, left_out, chosen)


def _tag(name: str, text: str = "", **attributes: object) -> Element:
    """Return an SVG element. Underscores in the names of its attributes become hyphens."""
    element = Element(name, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = text
    return element


def _colour(measurement: Measurement, document: Mapping[str, Any]) -> str:
    if measurement["site"]:
        return _COLOURS["site"]
    if measurement["kernel"] in document["choose"].values():
        return _COLOURS["chosen"]
    return _COLOURS["other"]


def _rows(document: Mapping[str, Any]) -> Iterator[list[Element]]:
    """Yield the plot's rows. Each shape has its own scale, on which its slowest kernel fills the width."""
    yield [_tag("text", _title(document), x=10, font_weight="bold")]
    yield [_tag("text", "Time of one call: shorter is faster. Green is the chosen kernel, orange your own.", x=10)]
    for shape, rivals in _by_shape(document).items():
        yield []
        yield [_tag("text", shape, x=10, font_weight="bold")]
        slowest = max(measurement["ms"] or 0 for measurement in rivals)
        for measurement in rivals:
            length = measurement["ms"] / slowest * _LONGEST_BAR if measurement["ms"] else 0
            figure = wording.duration(measurement["ms"] / 1000) if measurement["ms"] else "not measured"
            yield [
                _tag("text", measurement["kernel"], x=20),
                _tag("rect", x=_BAR_LEFT, y=-11, width=f"{length:.1f}", height=13, fill=_colour(measurement, document)),
                _tag(
                    "text",
                    ", ".join(filter(None, (figure, _relative_speed(measurement, rivals)))),
                    x=f"{_BAR_LEFT + length + 6:.1f}",
                ),
            ]


def plot(document: Mapping[str, Any]) -> str:
    """Return the benchmark as an SVG of bars."""
    rows = list(_rows(document))
    width = _WIDTH
    height = (len(rows) + 1) * _ROW_HEIGHT
    svg = _tag("svg", xmlns="http://www.w3.org/2000/svg", style="font:12px sans-serif", width=width, height=height)
    svg.append(_tag("rect", fill="white", width=width, height=height))
    for at, row in enumerate(rows, 1):
        group = _tag("g", transform=f"translate(0 {at * _ROW_HEIGHT})")
        group.extend(row)
        svg.append(group)
    return tostring(svg, encoding="unicode")


def write(document: Mapping[str, Any], folder: Path) -> list[Path]:
    """Save the benchmark in the folder as text, JSON and SVG, and return the three paths."""
    texts = {"txt": table(document), "json": json.dumps(document, indent=1), "svg": plot(document)}
    paths = {folder / f"benchmark-{document['run']}.{suffix}": text for suffix, text in texts.items()}
    for path, text in paths.items():
        disk.save(path, f"{text}\n".encode(errors="backslashreplace"), 0o644)
    return list(paths)
