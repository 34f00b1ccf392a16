"""The releases that a node can return to, and how each differs from the one before. Reads only."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from .._base.errors import Failure
from .._base.store import fingerprint
from .._serving.releases import Release
from .._serving.service import RunningRecord
from . import changes
from .node import Node


def history(node: Node) -> dict[str, Any]:
    named = node.releases.by_name()
    serving, notes = _serving(node, named) if named else ("", [])
    releases, before = [], None
    for name, release in reversed(list(named.items())):
        patches, launch = _patches(node, release), release.launch
        described = {
            "name": name,
            "time": release.time,
            "generation": release.generation,
            "serving": name == serving,
            "has_server": bool(launch),
            "image": launch and launch.image,
            "patches": None if patches is None else sorted(patches),
            "changes": _changes(before[1], patches) if before else {},
            "settings": changes.settings(before[0], launch) if before else [],
        }
        releases.append(described)
        before = launch, patches
    return {"releases": releases[::-1], "remarks": notes}


def _serving(node: Node, named: dict[str, Release]) -> tuple[str, list[str]]:
    """The name of the release that the live process runs."""
    try:
        now = node.as_it_runs()
        running = now.present.observe(now.on_disk, now.plan.committed)
    except (Failure, OSError) as error:
        return "", [f"Can't tell what it serves: {error}"]
    if not running.process:
        return "", ["No server runs."]
    untouched = RunningRecord.read(node.store) == RunningRecord()  # still the process that we found
    for name, each in named.items():
        as_found = untouched and each.launch and each.launch.found and running.generation == each.generation
        if as_found or (each.launch and running.runs(each.generation, each.launch)):
            return name, []
    return "", ["Its server runs none of the kept releases."]


def _patches(node: Node, release: Release) -> dict[str, str] | None:
    """Each with a hash of its contents. None where they can't be read, as when their image is gone."""
    if not release.sets:
        return {}
    with contextlib.suppress(Failure, OSError):
        then = replace(node, pinned=release.launch) if release.launch and release.launch.image else node
        return {patch.name: fingerprint(patch.stored()) for patch in then.patcher.restoring(release.sets).patches}
    return None


def _changes(old: dict[str, str] | None, new: dict[str, str] | None) -> dict[str, list[str]]:
    if old is None or new is None:
        return {}
    changed = [name for name in sorted(new) if old.get(name, new[name]) != new[name]]
    return {"added": sorted(new.keys() - old.keys()), "removed": sorted(old.keys() - new.keys()), "changed": changed}
