"""Find the inventory groups that set a variable. A host's merged variables don't show where a value came from."""

from __future__ import annotations

from collections.abc import Collection

from ansible.plugins.action import ActionBase

from .._inputs import ansible_internals
from .._rollout.floors import Group


def groups_that_set(name: str, action: ActionBase, fleet: Collection[str]) -> list[Group]:
    """Return the groups that set the variable, children before their parents. If -e sets it, no group counts."""
    if name in ansible_internals.extra_variables(action):
        return []
    groups = []
    for group in ansible_internals.inventory_groups(action):
        if group.variables.get(name) is not None:
            hosts = frozenset(host for host in group.hosts if host in fleet)
            text = f"{group.variables[name]}"
            is_template = "{" in text
            groups.append(Group(group.name, None if is_template else text, hosts))
    return groups
