"""Which inventory groups set a variable. A host's own variables no longer tell."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ansible.vars.plugins import get_vars_from_inventory_sources, get_vars_from_path

from .._rollout.floors import Group


def groups_that_set(name: str, task: Any, loader: Any, fleet: Collection[str]) -> list[Group]:
    """Children come before their parents. An extra variable overrides them all."""
    manager, found = task.get_variable_manager(), []
    inventory = manager._inventory
    for group in sorted(inventory.groups.values(), key=lambda each: -each.depth):
        given = {
            **group.get_vars(),
            **get_vars_from_inventory_sources(loader, inventory._sources, [group], "all"),
            **get_vars_from_path(loader, loader.get_basedir(), [group], "all"),
        }
        if given.get(name) is not None and name not in manager.extra_vars:
            hosts = frozenset(str(host.name) for host in group.get_hosts() if host.name in fleet)
            text = f"{given[name]}"
            found.append(Group(str(group.name), None if "{" in text else text, hosts))
    return found
