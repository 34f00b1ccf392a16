"""A site's own task files, which Ansible would first read in the middle of a node's upgrade."""

from __future__ import annotations

from pathlib import Path

from ansible.errors import AnsibleError
from ansible.playbook.helpers import load_list_of_blocks

from ...module_utils._base.errors import Refusal
from .action import NodeAction


def check(action: NodeAction, setting: str) -> None:
    """Refuse a file that is missing, or that Ansible can't load as tasks."""
    if not action.settings[setting]:
        return
    path, task = Path(action.settings[setting]).resolve(), action._task
    if not path.is_file():
        raise Refusal(f"{setting} names {path}, which is no file. A relative path starts at the current directory.")
    loader, base = action._loader, action._loader.get_basedir()
    try:
        loader.set_basedir(str(path.parent))  # where it finds the files that it imports
        tasks = loader.load_from_file(str(path), trusted_as_template=True)
        if not tasks or not isinstance(tasks, list):
            raise Refusal(f"{setting} names {path}, which holds no list of tasks.")
        load_list_of_blocks(tasks, task.get_play(), task, loader=loader, variable_manager=task.get_variable_manager())
    except AnsibleError as error:
        raise Refusal(f"{setting} names {path}, which Ansible can't load: {error}") from None
    finally:
        loader.set_basedir(base)


def check_hooks(action: NodeAction) -> None:
    check(action, "bi100_drain_tasks")
    check(action, "bi100_return_tasks")
    if action.settings["bi100_drain_tasks"] and not action.settings["bi100_return_tasks"]:
        raise Refusal("bi100_drain_tasks would take the node out for good. Set bi100_return_tasks too.")
