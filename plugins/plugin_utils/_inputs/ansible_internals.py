"""Everything that we take from Ansible beyond its interface for plugins, and that any release of it may change.

`tests/install/test_ansible_internals.py` runs each function on the oldest and the newest release that we support.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from ansible import context
from ansible._internal._datatag._tags import Origin
from ansible.parsing import splitter, vault
from ansible.playbook.helpers import load_list_of_blocks
from ansible.plugins.action import ActionBase
from ansible.vars.plugins import get_vars_from_inventory_sources, get_vars_from_path

# The command line


def command_line_options() -> Mapping[str, Any]:
    """Return the parsed options of `ansible-playbook`, by Ansible's names for them, such as `subset` for --limit."""
    options: Mapping[str, Any] = context.CLIARGS
    return options


def parse_assignments(text: str) -> dict[str, Any]:
    """Return the variables in a text such as `a=1 b='two words'`, as `-e` reads it."""
    return dict(splitter.parse_kv(text))


def extra_variables(action: ActionBase) -> Mapping[str, Any]:
    """Return the variables that were given with `-e`."""
    variables: Mapping[str, Any] = action._task.get_variable_manager().extra_vars
    return variables


# Variables as they were written


class InventoryGroup(NamedTuple):
    name: str
    variables: dict[str, Any]  # those that the group itself sets, with their templates unresolved
    hosts: list[str]  # including those of its child groups


def inventory_groups(action: ActionBase) -> Iterator[InventoryGroup]:
    """Yield the inventory's groups, children before their parents."""
    inventory = action._task.get_variable_manager()._inventory
    loader = action._loader
    for group in sorted(inventory.groups.values(), key=lambda group: -group.depth):
        variables = {
            **group.get_vars(),
            **get_vars_from_inventory_sources(loader, inventory._sources, [group], "all"),
            **get_vars_from_path(loader, loader.get_basedir(), [group], "all"),
        }
        yield InventoryGroup(str(group.name), variables, [str(host.name) for host in group.get_hosts()])


def unresolved_variables(hostvars: Any, host: str) -> Mapping[str, Any]:
    """Return a host's variables with their templates unresolved, and their secrets still encrypted."""
    variables: Mapping[str, Any] = hostvars.raw_get(host)
    return variables


def source_file(value: object) -> str | None:
    """Return the path of the file in which an unresolved value was written, if Ansible knows it."""
    origin = Origin.get_tag(value)
    return origin.path if origin else None


def is_encrypted_string(value: object) -> bool:
    """Return whether an unresolved value was written with `!vault`."""
    return isinstance(value, vault.EncryptedString)


def is_encrypted_file(file: IO[bytes]) -> bool:
    """Return whether an open file is encrypted as a whole."""
    return bool(vault.is_encrypted_file(file, count=100))


# The task and its play


def task_id(action: ActionBase) -> object:
    """Return an id that is the same for all hosts that run this task, and differs for any other task."""
    return action._task._uuid


def play_strategy(action: ActionBase) -> str:
    """Return the name of the play's strategy, such as `linear` or `ansible.builtin.free`."""
    return str(action._task.get_play().strategy)


def load_task_file(action: ActionBase, path: Path) -> bool:
    """Load a file of tasks, and the files that it imports, without running any.

    Return False if it holds no list of tasks. Raise AnsibleError if Ansible can't load it.
    """
    task = action._task
    loader = action._loader
    usual_folder = loader.get_basedir()
    try:
        loader.set_basedir(str(path.parent))  # Ansible resolves the file's imports against this folder
        tasks = loader.load_from_file(str(path), trusted_as_template=True)
        if not tasks or not isinstance(tasks, list):
            return False
        load_list_of_blocks(tasks, task.get_play(), task, loader=loader, variable_manager=task.get_variable_manager())
        return True
    finally:
        loader.set_basedir(usual_folder)


# The connection


def run_on_second_connection(action: ActionBase, command: str) -> str | None:
    """Run a shell command on the host while a module holds the task's connection. Return its output if it succeeds."""
    twin = copy.copy(action)
    twin._connection = copy.copy(action._connection)
    twin._connection.become = copy.copy(action._connection.become)
    result = twin._low_level_execute_command(command)
    return None if result["rc"] else str(result["stdout"])


def upload(action: ActionBase, path: str, name: str) -> str:
    """Copy a file to the task's temporary folder on the host, and return its path there."""
    shell = action._connection._shell
    folder = shell.tmpdir or action._make_tmp_path()
    remote = str(shell.join_path(folder, name))
    action._transfer_file(path, remote)
    action._fixup_perms2((folder, remote), execute=False)
    return remote


def remove_uploads(action: ActionBase) -> None:
    """Remove the task's temporary folder on the host, if it has one."""
    action._remove_tmp_path(action._connection._shell.tmpdir)
