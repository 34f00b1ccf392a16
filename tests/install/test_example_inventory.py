"""inventory/example is valid, with its commented settings too. Nothing here connects to its hosts."""

import json
import re

import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import fill
from ansible_collections.bi100.fleet.plugins.module_utils._serving import command, launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import ServiceSettings
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import floors, waves

from tests.support.playbook import ROOT, play

EXAMPLE = ROOT / "inventory/example"
SETTINGS = yaml.safe_load(re.sub(r"(?m)^# (?=bi100_\w+:)", "", (EXAMPLE / "group_vars/inference/main.yml").read_text()))


def test_it_names_only_real_settings():
    assert {name for name in SETTINGS if not name.startswith("ansible_")} <= specs.OPTIONS.keys()


def test_it_rolls_servers_of_four_ranks_as_its_comments_say():
    settings = {name.removeprefix(specs.PREFIX): value for name, value in (specs.DEFAULTS | SETTINGS).items()}
    assert command.option(launch.declared(fill(ServiceSettings, settings)).command, "--tensor-parallel-size") == "4"
    hosts = yaml.safe_load((EXAMPLE / "hosts.yml").read_text())["inference"]["hosts"]
    members = [waves.Member(name, pending=True, serving=True) for name in hosts]
    divided = waves.divide(members, settings["waves"], floors.of(dict.fromkeys(hosts, settings["min_serving"]), []))
    assert [len(wave) for wave in divided] == [1, 2, 2, 2, 1]


def test_ansible_reads_it_opens_its_vault_and_accepts_its_values(tmp_path):
    tasks = [
        {"validate_argument_spec": {"argument_spec": specs.OPTIONS}},
        {"assert": {"that": ["bi100_api_key == 'not-a-real-key'", "bi100_haproxy_host in groups.balancers"]}},
    ]
    playbook, password = tmp_path / "validate.yml", tmp_path / "password"
    playbook.write_text(json.dumps([{"hosts": "inference[0]", "gather_facts": False, "tasks": tasks}]))
    password.write_text("example")
    run = play(playbook, EXAMPLE, "--vault-password-file", password, ansible_connection="local").passed()
    assert "ok=2" in run.output
