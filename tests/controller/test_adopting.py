"""From found servers to an inventory that Ansible reads back as the same settings."""

import random
from pathlib import Path

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template
from ansible_collections.bi100.fleet.plugins.module_utils._base.found import DiscoveredServer
from ansible_collections.bi100.fleet.plugins.module_utils._steps.discovery import hidden
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions.carried import carried
from ansible_collections.bi100.fleet.plugins.plugin_utils._adopting import text
from ansible_collections.bi100.fleet.plugins.plugin_utils._adopting.fleet import Source, adopt
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.specs import DEFAULTS

from tests.support.secrets import PUBLIC, SECRET

PATH = Path("/fleet/hosts.yml")
TEXTS = [
    "1",
    "1.0",
    "no",
    "null",
    "",
    "0x10",
    "1:30",
    "a, b",
    "{{ 1 }}",
    "{% x",
    "# c",
    "é\U0001f600\n\t\x85\x1b",
    "-",
    "~",
]


def server(process, port=8000, **settings):
    given = {"service_command": ["vllm", "serve", "m", "--port", str(port)], "service_env": {}, **settings}
    return DiscoveredServer(process, port, {**given, "service_port": port})


def read_back(written):
    """Each server's variables, with templates filled in as Ansible does."""
    loader = DataLoader()
    group = loader.load(trust_as_template(written))["inference"]
    hosts = {name: {**group.get("vars", {}), **(own or {})} for name, own in group["hosts"].items()}
    return {name: Templar(loader, each).template(each) for name, each in hosts.items()}


@pytest.mark.parametrize("seed", range(12))
def test_any_fleet_reads_back_as_it_was_found(seed):
    chance, sources = random.Random(seed), []
    for number in range(chance.randint(1, 5)):
        env = {name: chance.choice(TEXTS[seed % 12 :][:3]) for name in ("A", "ON", "C") if chance.random() < 0.7}
        extra = {"service_manager": "systemd"} if chance.random() < 0.6 else {}
        extra |= {"container": "c"} if chance.random() < 0.3 else {}
        found = server(str(number), chance.choice([8000, 8001]), service_env=env, **extra)
        found.settings["service_command"] += chance.choice([[], TEXTS])
        sources.append(Source(f"h{number}", {}, [found]))
    hosts = read_back(text.inventory(adopt(sources), PATH))
    for source in sources:
        got, wanted = DEFAULTS | hosts[source.name], source.servers[0].settings
        env = {**({} if got["bi100_container"] else got["bi100_env"]), **got["bi100_service_env"]}
        assert {name: value for name, value in env.items() if value is not None} == wanted["service_env"]
        assert [*map(str, got["bi100_service_command"])] == wanted["service_command"]
        assert got["bi100_service_manager"] == wanted.get("service_manager", "process")
        assert got["bi100_container"] == wanted.get("container")


def test_only_differences_stand_on_a_host():
    alike = [Source(f"h{n}", {"ansible_user": "deploy"}, [server(str(n), service_env={"A": "1"})]) for n in range(39)]
    odd = Source("odd", {"ansible_user": "deploy"}, [server("odd", 8001, service_env={"B": "2"})])
    written = text.inventory(adopt([*alike, odd]), PATH)
    hosts = yaml.safe_load(written)["inference"]["hosts"]
    assert hosts.pop("odd") == {"bi100_service_port": 8001, "bi100_service_env": {"A": None, "B": "2"}}
    assert list(hosts.values()) == [None] * 39
    assert len(written.splitlines()) < 70


def test_a_process_goes_to_the_host_that_names_it_and_that_can_read_it():
    unread, claimed = (
        DiscoveredServer("2", left_out="no become", needs_a_person=True),
        DiscoveredServer("1", 8000, claimed=True),
    )
    found = adopt([Source("a", {}, [server("1"), unread]), Source("b", {}, [claimed, server("2", 8001)])])
    assert [host.name for host in found.servers] == ["b", "b-8001"]
    assert ([host.name for host in found.others], found.troubles) == (["a"], [])
    assert adopt([Source("a", {}, [unread])]).troubles == ["a: no become"]


def test_equal_secrets_share_a_variable_and_none_is_written():
    def source(name, key):
        env = {"HTTPS_PROXY": "http://me:proxy-pw@p:3128", "COPY": f"x{key}x", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        given = {"api_key": key, "service_env": env, "service_command": ["vllm", "--hf-token=abc", "--secret", "xy"]}
        return Source(name, {}, [DiscoveredServer(name, 8000, hidden(given, [key], "salt"))])

    found = adopt([source("a", "the-other-key"), source("b", "the-usual-key"), source("c", "the-usual-key")])
    written = text.inventory(found, PATH)
    assert [each for each in ("-key", "proxy-pw", "=abc", " abc", "xy]") if each in written] == []
    group = yaml.safe_load(written)["inference"]
    assert group["vars"]["bi100_api_key"] == "{{ vault_api_key }}"
    assert group["hosts"]["a"]["bi100_api_key"] == "{{ vault_api_key_a }}"
    assert group["vars"]["bi100_service_command"][2::2] == ["{{ vault_hf_token }}", "{{ vault_secret }}"]
    assert group["vars"]["bi100_env"]["HF_HUB_DISABLE_IMPLICIT_TOKEN"] == "1"


@pytest.mark.parametrize(("name", "value"), SECRET)
def test_a_secret_of_any_known_shape_becomes_a_reference(name, value):
    given = {"service_env": {name: value}, "service_command": ["env", f"{name}={value}", "vllm"]}
    if name == "A":  # its shape alone tells
        given["service_command"] += ["--a", value, f"--b={value}"]
    written = text.inventory(adopt([Source("a", {}, [DiscoveredServer("1", 8000, hidden(given, [], "salt"))])]), PATH)
    assert "hush" not in written.lower()
    assert yaml.safe_load(written)["inference"]["vars"]["bi100_env"][name].startswith("{{ vault_")


def test_what_only_looks_like_a_secret_is_copied_and_the_file_says_what_it_cant_know():
    given = {"service_env": dict(PUBLIC), "service_command": ["vllm", "--revision", "a1b2" * 10, "--max-tokens=9000"]}
    assert hidden(given, [], "salt") == given
    assert "looks like any other value is copied" in text.inventory(adopt([Source("a", {}, [server("1")])]), PATH)


def test_what_is_carried_over_from_the_source():
    class HostVars(dict):
        def raw_get(self, host):
            return {**self[host], "ansible_user": "{{ vault_login }}"}

    plain = {"ansible_private_key_file": "~/k", "bi100_first_token_ratio": 3, "bi100_state_dir": "/s"}
    secret = {"ansible_user": "me", "ansible_become_pass": 1234, "ansible_ssh_common_args": "sshpass -p x"}
    dropped = {"ansible_distribution": "Debian", "ansible_ssh_host_key_rsa_public": "A", "bi100_force": True}
    found = carried(HostVars(a=plain | secret | dropped), "a", extra=["bi100_force", "bi100_state_dir"])
    assert {name: value for name, value in found.items() if not isinstance(value, dict)} == plain
    assert found.keys() - plain.keys() == secret.keys()


def test_any_edit_shows_in_the_checksum():
    written = text.inventory(adopt([Source("a", {}, [server("1")])]), PATH)
    assert text.is_untouched(written)
    assert not any(map(text.is_untouched, ("", written.replace("8000", "8001"), f"{written}x: 1\n", f"#\n{written}")))
