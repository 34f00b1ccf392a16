"""What every role has: a molecule scenario, and a tag if it works alone."""

import re
import subprocess

import pytest
import yaml

from tests.support.playbook import BIN, ROOT

ROLES = sorted(path.name for path in ROOT.glob("roles/*"))
UNTAGGED = {"rollout", "report"}  # a rollout runs their tasks


def tasks(role):
    return yaml.safe_load((ROOT / f"roles/{role}/tasks/main.yml").read_text())


@pytest.mark.parametrize("role", ROLES)
def test_a_scenario_of_its_name_uses_it(role):
    assert (ROOT / f"molecule/{role}/molecule.yml").exists()
    assert re.search(rf"bi100\.fleet\.{role}\b", (ROOT / f"molecule/{role}/converge.yml").read_text())


@pytest.mark.parametrize("role", sorted(set(ROLES) - UNTAGGED))
def test_its_tag_selects_all_of_it(role):
    assert [task["name"] for task in tasks(role) if f"bi100_{role}" not in task.get("tags", ())] == []


def test_no_tag_selects_or_skips_a_part_of_a_playbook():
    """`--tags bi100_patches` would otherwise change files under a server that has traffic."""
    whole_roles = ("discover", "kubernetes", "bake")
    playbooks = [path for path in ROOT.glob("playbooks/*.yml") if path.stem not in whole_roles]
    command = [BIN / "ansible-playbook", "--list-tags", "--inventory", ROOT / "inventory/example/hosts.yml", *playbooks]
    listed = subprocess.check_output(command, cwd=ROOT, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, text=True)
    assert set(re.findall(r"TASK TAGS: \[(.*)\]", listed)) - {"always"} == {""}
