"""An action plugin that calls each function of `ansible_internals`, and writes down what it gets."""

import json
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import ansible_internals as internals


def is_encrypted(path):
    with path.open("rb") as file:
        return internals.is_encrypted_file(file)


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        written = internals.unresolved_variables(task_vars["hostvars"], "a")
        sources = {name: Path(internals.source_file(written[name])) for name in ("inline", "in_vault_file")}
        groups = [group for group in internals.inventory_groups(self) if group.hosts]
        base_folder = self._loader.get_basedir()
        facts = {
            "limit": internals.command_line_options()["subset"],
            "assignments": internals.parse_assignments("a=1 b='two words'"),
            "extra": dict(internals.extra_variables(self)),
            "groups": [[group.name, sorted(group.variables), sorted(group.hosts)] for group in groups],
            "unresolved": written["x"],
            "sources": {name: path.name for name, path in sources.items()},
            "encrypted_strings": [name for name in sources if internals.is_encrypted_string(written[name])],
            "encrypted_files": [path.name for path in sources.values() if is_encrypted(path)],
            "task_id": internals.task_id(self),
            "strategy": internals.play_strategy(self),
            "task_files": {name: self.load(name) for name in ("good", "mapping", "broken")},
            "keeps_base_folder": self._loader.get_basedir() == base_folder,
        }
        remote = internals.upload(self, str(Path("password").absolute()), "copy")
        facts["uploaded"] = internals.run_on_second_connection(self, f"cat {remote}")
        internals.remove_uploads(self)
        facts["after_removal"] = internals.run_on_second_connection(self, f"cat {remote}")
        Path(f"{self._task.args['name']}-{task_vars['inventory_hostname']}.json").write_text(json.dumps(facts))
        return {}

    def load(self, name):
        try:
            return internals.load_task_file(self, Path(f"tasks/{name}.yml").absolute())
        except AnsibleError:
            return "refused"
