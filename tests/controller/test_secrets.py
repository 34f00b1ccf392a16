"""A secret shows nowhere, however its setting was given."""

import json
import shlex
import subprocess

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.bi100.fleet.plugins.module_utils._base import redact
from ansible_collections.bi100.fleet.plugins.module_utils._serving import differences
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions import origin
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import vaulted
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.settings import HostSettings
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import advice

from tests.support import toy
from tests.support.playbook import BIN, ROOT
from tests.support.secrets import PUBLIC, SECRET
from tests.support.toy_fleet import toy_fleet

WITHHELD = ["-e", f"@{advice.WITHHELD}"]


def kept(*extra_vars, secrets=()):
    return origin.command({"extra_vars": extra_vars}, secrets)


@pytest.mark.parametrize(("name", "value"), SECRET)
def test_no_way_to_write_a_secret_brings_it_into_a_command_or_a_plan(name, value):
    command = ["env", f"{name}={value}", "vllm"]
    for setting, given in (("bi100_service_env", {name: value}), ("bi100_container_options", command)):
        as_text = json.dumps(given, separators=",:") if isinstance(given, dict) else shlex.join(given)
        for written in (json.dumps({setting: given}), json.dumps({setting: as_text})):
            assert kept(written)["options"] == WITHHELD
    changes = differences.between(Launch(command=("vllm",)), Launch(command=tuple(command), env={name: value}))
    assert "hush" not in str(changes)


@pytest.mark.parametrize(
    "written",
    [
        'bi100_service_env={"HF_TOKEN":"x"}',
        'bi100_service_env={"HF_TOKEN": "hush-hush=="}',
        'bi100_service_env={"HF_TOKEN":"hush"',
        "bi100_env='A=1, hf_token=hush'",
        "bi100_env_overrides={'HF_TOKEN':'hush'}",
        'bi100_service_command=["vllm","--api-key","hush"]',
        "bi100_service_start_command='DB_PASS=hush ./start'",
        "{bi100_env: {HF_TOKEN: hush}}",
        "bi100_service_dir=/srv/hush-of-the-vault",
    ],
)
def test_a_command_asks_for_a_variable_that_it_doesnt_keep(written):
    command = kept(written, secrets=["hush-of-the-vault"])
    assert command["options"] == WITHHELD
    assert "hush" not in str(command)
    assert advice.WITHHELD in advice.caveat({"command": command})


def test_a_command_keeps_what_only_looks_secret():
    written = json.dumps({"bi100_service_env": {name: value for name, value in PUBLIC if not redact.is_secret(name)}})
    assert kept(written)["options"] == ["-e", written]


@pytest.mark.parametrize(
    ("written", "resolved", "expected"),
    [
        ("{{ plain }}", "open", []),
        ("a {{ between }} b", "a xhush b", ["hush"]),
        ("{{ vault_a | b64encode }}", "aHVzaA==", ["aHVzaA=="]),
        ("{{ lookup('env', 'HF_TOKEN') }}", "other", ["other"]),
        ("{{ base | combine({'B': vault_a}) }}", {"A": "open", "B": "hush"}, ["hush"]),
        (["{{ plain }}", {"B": "{{ vault_a }}"}], ["open", {"B": "hush"}], ["hush"]),
        ("{{ loop }}", "", []),
    ],
)
def test_a_template_is_secret_where_it_reads_a_secret(written, resolved, expected):
    raw = {"plain": "open", "vault_a": "hush", "between": "x{{ vault_a }}", "loop": "{{ loop }}"}
    assert list(vaulted.parts(written, resolved, raw, {**raw, "between": "xhush"}.get)) == expected


def test_the_values_in_a_command_from_a_vault_are_masked_one_by_one():
    raw = {"bi100_service_command": "{{ vault_command }}", "vault_command": "vllm serve --licence=hush-hush -tp 4"}
    secrets = HostSettings(lambda _: raw["vault_command"], raw, {}).secrets()
    assert redact.text("vllm: --licence hush-hush", secrets) == f"vllm: --licence {redact.MASK}"


def test_what_a_secret_replaces_is_masked_too():
    changes = [{"name": name, "old": "older", "new": new} for name, new in (("A", "old"), ("--b", "hush"), ("C", "c"))]
    shown = [(each["old"], each["new"]) for each in redact.result(changes, ["hush"], ["A"])]
    assert shown == [(redact.MASK, redact.MASK), (redact.MASK, redact.MASK), ("older", "c")]


def encrypted(text):
    return VaultLib().encrypt(text, VaultSecret(b"open sesame")).decode()


def test_a_failed_run_shows_no_secret_and_its_command_stops_without_the_one_that_it_left_out(tmp_path):
    files = {
        "password": "open sesame",
        "group_vars/all/site.yml": encrypted("licence: hush-in-a-file"),
        "more.yml": "bi100_env_overrides: {}\nlogin: !vault |\n  " + encrypted("hush-inline").replace("\n", "\n  "),
    }
    toy.write(tmp_path, files)
    with toy_fleet(tmp_path, "a") as fleet:
        host = fleet.hosts["a"]
        host["bi100_env"] |= {"A": "{{ licence }}", "B": "{{ login }}", "C": "{{ login | reverse }}"}
        host["bi100_service_command"][2:4] = [
            "-c",
            "import os, sys; sys.exit('got ' + ' '.join(map(os.getenv, 'ABCD')))",
        ]
        host["bi100_service_command"] += ["vllm"]
        given = ["-e", f"@{tmp_path}/more.yml", "-e", 'bi100_service_env={"D":"https://hush-token@host.example/"}']
        run = fleet.play("site", "--diff", "-v", f"--vault-password-file={tmp_path}/password", *given).failed()
    assert "got ******** ******** ******** https://********@host.example/" in run.nodes["a"]["message"]
    shown = run.output + "".join(path.read_text() for path in run.reports.iterdir() if path.is_file())
    assert "hush" not in shown and "hsuh" not in shown

    _, *words = shlex.split(advice.steps(run.report)[0].commands[-1].text)
    pasted = subprocess.run([BIN / "ansible-playbook", *words], cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True)
    assert pasted.returncode and advice.WITHHELD.encode() in pasted.stderr


def test_a_secret_that_a_patchs_template_reads_shows_in_no_plan_or_diff_and_nor_does_the_one_before(tmp_path):
    templates = {
        "plain": "LICENCE = {{ vault_licence }}\nSEATS = {{ seats }}\n",
        "filtered": "LICENCE = {{ vault_licence | reverse }}\n",
        "mixed": "LICENCE = {{ vault_licence }}\nBACKWARDS = {{ alias | reverse }}\n",
        "public": "PLACES = {{ seats }}\n",
    }
    files = {f"licence/files/{name}.py.j2": text for name, text in templates.items()}
    toy.write(tmp_path / "patches", {**files, "licence/patch.yml": "package: vllm\nfiles: [{src: files, dest: vllm}]"})
    with toy_fleet(tmp_path, "a") as fleet:
        fleet.common |= {"vault_licence": "hush-earlier", "seats": 3, "alias": "{{ vault_licence }}"}
        first = fleet.play("patch", "--diff").passed()
        fleet.common |= {"vault_licence": "hush-later", "seats": 4}
        plan = fleet.play("plan", "--diff", "-v").passed()
    assert "-PLACES = 3\n+PLACES = 4\n" in plan.output
    assert "vllm/plain.py changes. It holds a secret" in plan.output
    shown = first.output + plan.output + "".join(path.read_text() for path in plan.reports.iterdir() if path.is_file())
    assert "hush" not in shown and "hsuh" not in shown
