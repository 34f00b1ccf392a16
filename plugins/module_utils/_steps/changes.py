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
    """What the action adds to the settings: the lines of patch templates that hold a setting's value."""

    setting_lines: Sequence[Sequence[str]] = ()
    secret_settings: Sequence[str] = ()  # those of the lines' settings whose values must be masked


def of(node: Node, now: Plan, running: Running) -> dict[str, Any]:
    """Return the plan's changes of patches and settings. `now` has the files as they are.

    The result's `basis` holds hashes of the wanted patches and of the running launch. A run with bi100_plan compares
    them with those of the reviewed plan.
    """
    old = _old_launch(node, running)
    new = node.launch
    templates = node.settings.read(Templates)
    lines = [SettingLine(*line) for line in templates.setting_lines]
    of_patches = setting_lines.changes(lines, now.stored, node.plan.active(), templates.secret_settings)
    active = {patch.name: fingerprint(patch.stored()) for patch in node.plan.active()}
    return {
        "changes": patches(now, node.plan),
        "settings": [*of_patches, *settings(old, new)],
        "basis": {"patches": active, "running": fingerprint(old and old.identity())},
    }


def patches(now: Plan, wanted: Plan) -> dict[str, list[str]]:
    """Return the names of the patches that are added, removed and changed.

    A `satisfied` patch, whose change the files already have, writes nothing and so is in none of the three lists.
    """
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
    """Return the flags, variables and other settings in which two launches differ."""
    if old and new:
        old, new = _comparable(old, new), _comparable(new, old)
    return differences.between(old, new)


def _old_launch(node: Node, running: Running) -> Launch | None:
    """Return how the present server was started, or else the last one that we started."""
    if running.process and not running.launch:
        return node.as_it_runs().service.manager.found_launch(running.process)
    return running.launch or RunningRecord.read(node.store).launch


def _comparable(launch: Launch, other: Launch) -> Launch:
    """Return `launch` without the details that would show as false differences from `other`.

    A launch that was read from a live process lists things that a launch from the settings leaves implicit: inherited
    variables, the numeric user and the container's own command. They are dropped only if `launch` was read from a
    process and `other` comes from the settings.
    """
    if not _is_observed(launch) or _is_observed(other):
        return launch
    inherits_env = launch.manager != "process" or bool(launch.container)
    env = {}
    for name, value in launch.env.items():
        given_anyway = inherits_env or name == "HOME"
        if name in other.env or not given_anyway:
            env[name] = value
    if launch.container:
        same_user = not other.user
    else:
        other_uid = account(other.user).pw_uid if other.user else os.getuid()
        same_user = launch.user == str(other_uid)
    command = launch.command if other.server_command else []
    return replace(launch, env=env, command=command, user=other.user if same_user else launch.user)


def _is_observed(launch: Launch) -> bool:
    """Return whether a launch was read from a process or a container, and not from the settings."""
    return launch.found or launch.manager == WHOLE
