"""The argument specs are the source of the settings, and the records that read them must agree."""

import ast
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import kinds
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"


def test_every_field_of_a_settings_record_is_a_setting():
    nodes = (node for path in PLUGINS.rglob("*.py") for node in ast.parse(path.read_bytes()).body)
    records = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name.endswith("Settings")]
    fields = {line.target.id for record in records for line in record.body if isinstance(line, ast.AnnAssign)}
    assert "service_command" in fields
    assert {specs.PREFIX + name for name in fields} - set(specs.OPTIONS) == set()


def test_every_manager_can_be_chosen():
    assert set(specs.OPTIONS["bi100_service_manager"]["choices"]) == {*kinds.ON_A_HOST, "container"}
