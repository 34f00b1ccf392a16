"""The contests between kernels that have been held anywhere in the fleet, kept in the report folder.

A probe follows the first of them that was between its own kernels, so nodes that are set up alike choose alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ...module_utils._base.store import Store
from .state import Json

KEPT = 64


def gather(report_dir: Path, run: str, found: Iterable[Json], forget: bool) -> list[Json]:
    """Add a node's contests to the fleet's, and return them all. `forget` drops those of earlier runs."""
    store = Store(report_dir)
    with store.locked():
        stored = store.load("contests").get("contests", [])
        kept = [each for each in stored if each["run"] == run or not forget]
        for contest in found:
            if not _alike(contest, [each["contest"] for each in kept]):
                kept.append({"run": run, "contest": contest})
        kept = kept[-KEPT:]
        if kept != stored:
            store.save("contests", {"contests": kept}, 0o644)
    return [each["contest"] for each in kept]


def plan_notes(report_dir: Path, run: str, found: Sequence[Json], will_probe: bool) -> list[str]:
    """Add a node's contests to the fleet's, and say if its next probe will follow another node's."""
    fleet = gather(report_dir, run, found, forget=False)
    overruled = any(_winners(other) != _winners(own) for own in found for other in _alike(own, fleet))
    if overruled and will_probe:
        return ["The attention kernels may change, to those of the other nodes that are set up alike."]
    return []


def _alike(contest: Json, others: Sequence[Json]) -> list[Json]:
    return [each for each in others if all(each[key] == contest[key] for key in ("entrants", "outputs"))]


def _winners(contest: Json) -> dict[str, str]:
    return {shape_class: ranking[0] for shape_class, ranking in contest["rankings"].items()}
