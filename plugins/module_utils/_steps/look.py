"""What a node shows of itself, apart from any plan. Reads only."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from .._base.past import Past, Unstamped
from .._base.store import fingerprint
from .._serving.releases import Release, Releases
from .node import Node
from .plan import survey
from .progress import Progress


def look(node: Node) -> dict[str, Any]:
    """With a release as the target, `astray` says how the node differs from it."""
    if node.release:
        found = survey(replace(node, planning=True), restarts=False)
        return {"serving": found["serving"], "left_out": found["left_out"], "astray": found["plan"]["reasons"]}
    service = node.present
    serving = bool(service.listener()) and service.last_client().healthy()
    return {"serving": serving, "past": past(node).dump()}


def past(node: Node) -> Past:
    releases, record = node.releases, Progress(node).record()
    stamps = releases.undo_of, releases.attempt
    return Past(bool(releases.good), *stamps, _unstamped(releases, bool(record.step)), record.balancer)


def _unstamped(releases: Releases, unfinished: bool) -> Unstamped | None:
    undo, now = releases.undo, releases.last_good
    if releases.undo_of or not (undo and now):
        return None
    change = "" if undo == now else now.generation if now.generation != undo.generation else _difference(undo, now)
    undone = any(each.time > now.time for each in releases.good)
    return Unstamped(undo.generation, change, unfinished, undone, [each.generation for each in releases.good[:-1]])


def _difference(one: Release, other: Release) -> str:
    """Equal for two nodes whose launches changed in the same way."""
    first, second = (
        set(json.dumps(each.dump()["launch"], indent=0).replace(",", "").split("\n")) for each in (one, other)
    )
    return f"{other.generation} with settings {fingerprint(sorted(first ^ second))}"
