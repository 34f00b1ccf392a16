"""The fleet's kernel contests, which are stored in the report folder.

A contest is the timing trial in which a probe ranks the kernels that gave right results. A probe reuses the first
contest that was held between the same kernels, so nodes with the same setup choose the same kernels.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ...module_utils._base.store import Store
from .state import Json

KEPT = 64


def gather(report_dir: Path, run: str, of_node: Iterable[Json], forget: bool) -> list[Json]:
    """Add a node's contests to the fleet's, and return them all. `forget` drops those of earlier runs."""
    store = Store(report_dir)
    with store.locked():
        stored = store.load("contests").get("contests", [])
        kept = [entry for entry in stored if entry["run"] == run or not forget]
        for contest in of_node:
            if not _alike(contest, [entry["contest"] for entry in kept]):
                kept.append({"run": run, "contest": contest})
        kept = kept[-KEPT:]
        if kept != stored:
            store.save("contests", {"contests": kept}, 0o644)
    return [entry["contest"] for entry in kept]


def plan_notes(report_dir: Path, run: str, of_node: Sequence[Json], will_probe: bool) -> list[str]:
    """Add a node's contests to the fleet's. Return a note if its next probe will adopt another node's winners."""
    fleet = gather(report_dir, run, of_node, forget=False)
    overruled = any(_winners(other) != _winners(own) for own in of_node for other in _alike(own, fleet))
    if overruled and will_probe:
        return ["The attention kernels may change, to those of the other nodes that are set up alike."]
    return []


def _alike(contest: Json, others: Sequence[Json]) -> list[Json]:
    """Return those of `others` that were held between the same kernels, with the same outputs."""
    return [other for other in others if all(other[key] == contest[key] for key in ("entrants", "outputs"))]


def _winners(contest: Json) -> dict[str, str]:
    """Return the kernel that won each class of shapes."""
    return {shape_class: ranking[0] for shape_class, ranking in contest["rankings"].items()}
