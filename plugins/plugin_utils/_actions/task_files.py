"""Validate the user's own task files early. Ansible would first read them in the middle of a node's upgrade."""

from __future__ import annotations

from pathlib import Path

from ansible.errors import AnsibleError

from ...module_utils._base.errors import Refusal
from .._inputs import ansible_internals
from .action import NodeAction


def check(action: NodeAction, setting: str) -> None:
    """Refuse a file that is missing, or that Ansible can't load as tasks."""
    if not action.settings[setting]:
        return
    path = Path(action.settings[setting]).resolve()
    if not path.is_file():
        raise Refusal(f"{setting} names {path}, which is no file. A relative path starts at the current directory.")
    try:
        has_tasks = ansible_internals.load_task_file(action, path)
    except AnsibleError as error:
        raise Refusal(f"{setting} names {path}, which Ansible can't load: {error}") from None
    if not has_tasks:
        raise Refusal(f"{setting} names {path}, which holds no list of tasks.")


def check_hooks(action: NodeAction) -> None:
    """Refuse tasks for the drain or the return that can't be loaded, and a drain without a return."""
    check(action, "bi100_drain_tasks")
    check(action, "bi100_return_tasks")
    if action.settings["bi100_drain_tasks"] and not action.settings["bi100_return_tasks"]:
        raise Refusal("bi100_drain_tasks would take the node out for good. Set bi100_return_tasks too.")
