"""A node's benchmark as a table, as JSON and as a plot."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ...module_utils._base import disk
from . import tables, wording

Measurement = Mapping[str, Any]  # the event of that name in docs/engine-protocol.md

_ROW, _LEFT, _BARS, _WIDTH = 18, 190, 430, 860
_ESTIMATE = "ESTIMATE is not measured: it is the least time for those GB and GFLOP at a BI-V100's published rates."
_COLOURS = {"chosen": "#1a7f5a", "site": "#b4690e", "other": "#9aa5b1"}


def _shapes(document: Mapping[str, Any]) -> dict[str, list[Measurement]]:
    """Prefill first. A kernel that ran again after another's crash counts once."""
    last = {(each["shape"], each["kernel"]): each for each in document["measurements"]}
    return wording.grouped(
        sorted(last.values(), key=lambda each: each["work"] != "prefill"), lambda each: each["shape"]
    )


def _ratio(each: Measurement, rivals: Sequence[Measurement]) -> str:
    """Against the site's own kernel, or else against the first, which is the last resort."""
    timed = [rival for rival in rivals if rival["ms"]]
    base = next((rival for rival in timed if rival["site"]), timed[0] if timed else None)
    return f"{base['ms'] / each['ms']:.2g}x {base['kernel']}" if base and each["ms"] and each is not base else ""


def _cost(each: Measurement) -> dict[str, str]:
    """Return the cells of what a call moves and computes. Only a kernel that is written in PyTorch has them."""
    if not each.get("estimate_ms"):
        return {"GB": "", "GFLOP": "", "ESTIMATE": ""}
    return {
        "GB": f"{each['gigabytes']:,.3f}",
        "GFLOP": f"{each['gigaflops']:,.1f}",
        "ESTIMATE": wording.duration(each["estimate_ms"] / 1000),
    }


def _title(document: Mapping[str, Any]) -> str:
    setup = document["setup"]
    return f"{document['node']}: {setup.get('card')}, torch {setup.get('torch')}, {setup.get('geometry')}"


def table(document: Mapping[str, Any]) -> str:
    rows = [
        {
            "SHAPE": shape,
            "KERNEL": each["kernel"],
            "TIME": each["ms"] and wording.duration(each["ms"] / 1000),
            "SPEED": _ratio(each, rivals),
            "ERROR": each["error"] is not None and f"{each['error']:.1e}",
            "SCRATCH": each["scratch_mib"] is not None and f"{each['scratch_mib']:g} MiB",
            **_cost(each),
            "NOTE": each["note"],
        }
        for shape, rivals in _shapes(document).items()
        for each in rivals
    ]
    left_out = [f"{v['kernel']}: {v['verdict']} ({v['reason']})" for v in document["verdicts"] if v["verdict"] != "ok"]
    chosen = [f"For {work}, these verdicts choose {kernel}." for work, kernel in document["choose"].items()]
    legend = [_ESTIMATE] if any(row["ESTIMATE"] for row in rows) else []
    return tables.paragraphs([_title(document)], tables.table(rows), legend, left_out, chosen)


def _tag(name: str, text: str = "", **attributes: object) -> Element:
    element = Element(name, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = text
    return element


def _rows(document: Mapping[str, Any]) -> Iterator[list[Element]]:
    """Each shape has its own scale, on which its slowest kernel fills the width."""
    yield [_tag("text", _title(document), x=10, font_weight="bold")]
    yield [_tag("text", "Time of one call: shorter is faster. Green is the chosen kernel, orange the site's.", x=10)]
    for shape, rivals in _shapes(document).items():
        yield []
        yield [_tag("text", shape, x=10, font_weight="bold")]
        slowest = max(each["ms"] or 0 for each in rivals)
        for each in rivals:
            length = each["ms"] / slowest * _BARS if each["ms"] else 0
            kind = "site" if each["site"] else "chosen" if each["kernel"] in document["choose"].values() else "other"
            figure = wording.duration(each["ms"] / 1000) if each["ms"] else "not measured"
            yield [
                _tag("text", each["kernel"], x=20),
                _tag("rect", x=_LEFT, y=-11, width=f"{length:.1f}", height=13, fill=_COLOURS[kind]),
                _tag("text", ", ".join(filter(None, (figure, _ratio(each, rivals)))), x=f"{_LEFT + length + 6:.1f}"),
            ]


def plot(document: Mapping[str, Any]) -> str:
    rows = list(_rows(document))
    width, height = _WIDTH, (len(rows) + 1) * _ROW
    svg = _tag("svg", xmlns="http://www.w3.org/2000/svg", style="font:12px sans-serif", width=width, height=height)
    svg.append(_tag("rect", fill="white", width=width, height=height))
    for at, row in enumerate(rows, 1):
        svg.append(group := _tag("g", transform=f"translate(0 {at * _ROW})"))
        group.extend(row)
    return tostring(svg, encoding="unicode")


def write(document: Mapping[str, Any], folder: Path) -> list[Path]:
    texts = {"txt": table(document), "json": json.dumps(document, indent=1), "svg": plot(document)}
    paths = {folder / f"benchmark-{document['run']}.{suffix}": text for suffix, text in texts.items()}
    for path, text in paths.items():
        disk.save(path, f"{text}\n".encode(errors="backslashreplace"), 0o644)
    return list(paths)
