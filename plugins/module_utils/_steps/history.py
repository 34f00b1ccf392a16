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
    """Describe the node's releases, newest first, each with its changes from the one before."""
    named = node.releases.by_name()
    serving, notes = _serving_release(node, named) if named else ("", [])
    releases = []
    previous: Release | None = None
    previous_patches = None
    for name, release in reversed(list(named.items())):
        patches = _patches(node, release)
        launch = release.launch
        described = {
            "name": name,
            "time": release.time,
            "generation": release.generation,
            "serving": name == serving,
            "has_server": bool(launch),
            "image": launch and launch.image,
            "patches": None if patches is None else sorted(patches),
            "changes": _changes(previous_patches, patches),
            "settings": changes.settings(previous.launch, launch) if previous else [],
        }
        releases.append(described)
        previous = release
        previous_patches = patches
    return {"releases": releases[::-1], "remarks": notes}


def _serving_release(node: Node, named: dict[str, Release]) -> tuple[str, list[str]]:
    """Return the name of the release that the live server runs, and no notes. If it runs none, a note says why."""
    try:
        live_node = node.as_it_runs()
        service = live_node.present
        running = service.observe(disk_generation=live_node.on_disk, written_at=live_node.plan.committed)
    except (Failure, OSError) as error:
        return "", [f"Can't tell what it serves: {error}"]
    if not running.process:
        return "", ["No server runs."]
    empty_record = RunningRecord()
    never_started_by_us = RunningRecord.read(node.store) == empty_record
    for name, release in named.items():
        if not release.launch:
            continue
        is_adopted_process = never_started_by_us and release.launch.found and running.generation == release.generation
        if is_adopted_process or running.runs(release.generation, release.launch):
            return name, []
    return "", ["Its server runs none of the kept releases."]


def _patches(node: Node, release: Release) -> dict[str, str] | None:
    """Return a hash of each of a release's patches, or None where they can't be read, as when its image is gone."""
    if not release.sets:
        return {}
    with contextlib.suppress(Failure, OSError):
        on_image = replace(node, pinned=release.launch) if release.launch and release.launch.image else node
        return {patch.name: fingerprint(patch.stored()) for patch in on_image.patcher.restoring(release.sets).patches}
    return None


def _changes(old: dict[str, str] | None, new: dict[str, str] | None) -> dict[str, list[str]]:
    """Return the patches that were added, removed and changed, or nothing if either set is unknown."""
    if old is None or new is None:
        return {}
    changed = [name for name in sorted(new) if name in old and old[name] != new[name]]
    return {"added": sorted(new.keys() - old.keys()), "removed": sorted(old.keys() - new.keys()), "changed": changed}
