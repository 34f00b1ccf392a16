"""A comparison's files in `bi100_report_dir`: its table, its JSON and its page."""

from __future__ import annotations

import json
from pathlib import Path

from ...module_utils._base import disk
from .._reporting.page import document
from .._reporting.wording import grouped
from .._rollout.state import Json
from . import plots, sentence, text
from .figures import Measure


def page(comparison: Json) -> str:
    """Return the comparison as an HTML page."""
    sections = []
    for measure, figures in grouped(comparison["figures"], lambda figure: Measure(figure["measure"])).items():
        by_length = [figure for figure in figures if figure["length"]]
        plot = plots.plot(measure, by_length) if len(by_length) > 1 else None
        sections.append({"measure": measure, "figures": figures, "plot": plot})
    return document.filled(
        "comparison.html.j2", comparison=comparison, sections=sections, plots=plots, sentence=sentence, text=text
    )


def write(comparison: Json, folder: Path) -> Path:
    """Write the three files, and return the page's path."""
    contents = {"txt": text.table(comparison), "json": json.dumps(comparison), "html": page(comparison)}
    for suffix, content in contents.items():
        path = folder / f"compare-{comparison['run']}.{suffix}"
        disk.save(path, f"{content}\n".encode(errors="backslashreplace"), 0o644)
    return path
