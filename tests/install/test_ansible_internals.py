"""What we take from Ansible's internals is all in one file, and works in the oldest and the newest release."""

import ast
import json
from pathlib import Path

import pytest

from tests.support.installing import NEWEST, needs_newest, run
from tests.support.playbook import BIN, ROOT

INTERNALS = ROOT / "plugins/plugin_utils/_inputs/ansible_internals.py"
ACTION = Path(__file__).with_name("internals_action.py")
# What Ansible offers to plugins: these modules, and these members of a plugin's base class.
MODULES = (
    *("ansible.constants", "ansible.errors", "ansible.module_utils", "ansible.plugins", "ansible.release"),
    *("ansible.utils.display", "ansible.executor.task_result.CallbackTaskResult"),
)
OF_A_TASK = {"args", "async_val", "check_mode", "diff", "ignore_errors", "resolved_action"}

FILES = {
    "ansible.cfg": f"[defaults]\ncollections_path = {ROOT}/collections\nvault_password_file = password\n",
    "password": "open sesame",
    "inventory/hosts": "[rack]\na\nb\n[rack:vars]\nin_hosts=1\n[inference:children]\nrack\n",
    "inventory/group_vars/all.yml": "x: '{{ in_hosts }}'\n",
    "inventory/group_vars/rack.yml": "beside_inventory: 2\n",
    "inventory/host_vars/a/whole.yml": "in_vault_file: hush\n",
    "group_vars/inference.yml": "beside_playbook: 3\n",
    "tasks/good.yml": "- ansible.builtin.import_tasks: imported.yml\n",
    "tasks/imported.yml": "- ansible.builtin.fail:\n",
    "tasks/broken.yml": "- ansible.builtin.import_tasks: missing.yml\n",
    "tasks/mapping.yml": "no: tasks\n",
    "play.yml": """
- hosts: all
  gather_facts: false
  strategy: host_pinned
  tasks:
    - internals: {name: first}
    - internals: {name: second}
""",
}


@pytest.mark.parametrize("tools", [BIN, pytest.param(NEWEST, marks=needs_newest)], ids=["oldest", "newest"])
def test_each_function_works_in_a_real_play(tools, tmp_path):
    for name, text in {**FILES, "action_plugins/internals.py": ACTION.read_text()}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    run(tools, tmp_path, "ansible-vault", "encrypt", "inventory/host_vars/a/whole.yml")
    encrypted = run(tools, tmp_path, "ansible-vault", "encrypt_string", "--name", "inline", "hush")
    (tmp_path / "inventory/host_vars/a/inline.yml").write_text(encrypted)

    run(tools, tmp_path, "ansible-playbook", "-i", "inventory", "-c", "local", "-l", "rack", "-e", "e=1", "play.yml")

    seen = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    task_ids = {name: facts.pop("task_id") for name, facts in seen.items()}
    assert task_ids["first-a"] == task_ids["first-b"] != task_ids["second-a"]
    assert seen["first-a"] == {
        "limit": "rack",
        "assignments": {"a": "1", "b": "two words"},
        "extra": {"e": "1"},
        "groups": [
            ["rack", ["beside_inventory", "in_hosts"], ["a", "b"]],
            ["inference", ["beside_playbook"], ["a", "b"]],
            ["all", ["x"], ["a", "b"]],
        ],
        "unresolved": "{{ in_hosts }}",
        "sources": {"inline": "inline.yml", "in_vault_file": "whole.yml"},
        "encrypted_strings": ["inline"],
        "encrypted_files": ["whole.yml"],
        "strategy": "host_pinned",
        "task_files": {"good": True, "mapping": False, "broken": "refused"},
        "keeps_base_folder": True,
        "uploaded": "open sesame",
        "after_removal": None,
    }


def test_that_play_calls_every_function():
    functions = [node.name for node in ast.parse(INTERNALS.read_text()).body if isinstance(node, ast.FunctionDef)]
    assert [name for name in functions if f"internals.{name}(" not in ACTION.read_text()] == []


def internals_in(path):
    """Yield each import from Ansible, and each member of a task, connection or loader, that it doesn't offer."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name for name in names if name.startswith("ansible.") and not name.startswith(MODULES))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Attribute):
            owner = node.value.attr
            if owner in ("_connection", "_loader") or (owner == "_task" and node.attr not in OF_A_TASK):
                yield ast.unparse(node)


def test_no_other_file_uses_them():
    paths = [*ROOT.glob("plugins/*/*.py"), *ROOT.glob("plugins/plugin_utils/*/**/*.py")]
    assert [path for path in paths if any(internals_in(path))] == [INTERNALS]
