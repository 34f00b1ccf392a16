"""What a plan changes, in the terms in which a person reviews it: patches, flags and variables."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, Sequence

from .._base.machine import account
from .._base.store import fingerprint
from .._patching import setting_lines
from .._patching.patcher import Plan
from .._patching.setting_lines import SettingLine
from .._serving import differences
from .._serving.launch import WHOLE, Launch
from .._serving.service import Running, RunningRecord
from .node import Node


@dataclass(frozen=True)
class Templates:
    """What the action knows of the patches' templates: each `SettingLine`, as a list."""

    setting_lines: Sequence[Sequence[str]] = ()


def of(node: Node, now: Plan, running: Running) -> dict[str, Any]:
    """`now` has the files as they are. `basis` is what must still hold when a reviewed plan is carried out."""
    old, new = _old_launch(node, running), node.launch
    lines = [SettingLine(*line) for line in node.settings.read(Templates).setting_lines]
    active = {patch.name: fingerprint(patch.stored()) for patch in node.plan.active()}
    return {
        "changes": patches(now, node.plan),
        "settings": [*setting_lines.changes(lines, now.stored, node.plan.active()), *settings(old, new)],
        "basis": {"patches": active, "running": fingerprint(old and old.identity())},
    }


def patches(now: Plan, wanted: Plan) -> dict[str, list[str]]:
    """Return the patches that are added, removed and changed. A satisfied one writes nothing, so it is none of them."""
    was_applied = {name for name, status in now.committed_statuses.items() if status["state"] == "applied"}
    before = {patch.name: fingerprint(patch.stored()) for patch in now.stored if patch.name in was_applied}
    active = {patch.name: fingerprint(patch.stored()) for patch in wanted.active()}
    applied = {name for name in active if wanted.statuses[name].state == "applied"}
    return {
        "added": sorted(applied - before.keys()),
        "removed": sorted(before.keys() - active.keys()),
        "changed": sorted(name for name in applied & before.keys() if before[name] != active[name]),
    }


def settings(old: Launch | None, new: Launch | None) -> list[dict[str, Any]]:
    if old and new:
        old, new = _comparable(old, new), _comparable(new, old)
    return differences.between(old, new)


def _old_launch(node: Node, running: Running) -> Launch | None:
    if running.process and not running.launch:
        return node.as_it_runs().service.manager.found_launch(running.process)
    return running.launch or RunningRecord.read(node.store).launch


def _comparable(launch: Launch, other: Launch) -> Launch:
    """A launch that was read from a process, without what the other would inherit or be given anyway."""
    if not (launch.found or launch.manager == WHOLE) or other.found or other.manager == WHOLE:
        return launch
    inherits = launch.manager != "process" or bool(launch.container)
    env = {name: value for name, value in launch.env.items() if name in other.env or not (inherits or name == "HOME")}
    if launch.container:
        same_user = not other.user
    else:
        same_user = launch.user == str(account(other.user).pw_uid if other.user else os.getuid())
    command = launch.command if other.server_command else []
    return replace(launch, env=env, command=command, user=other.user if same_user else launch.user)
