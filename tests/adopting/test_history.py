"""history.yml and bundle.yml on a stand-in server that has been through several releases."""

import json

from tests.support import toy
from tests.support.adopting import PYTHON, bundled, command, releases, stand_in, variables
from tests.support.fleet import contents
from tests.support.toy_fleet import toy_fleet

OLD_KEY, NEW_KEY = "sk-lab-old-3c1d", "sk-lab-new-88e0"


def test_releases_that_differ_only_in_settings_and_a_node_that_breaks(alone, tmp_path):
    with toy_fleet(tmp_path, "a") as fleet:
        stand_in(tmp_path / "a/site")
        cards = toy.write(tmp_path / "bin", {"ixsmi": "#!/bin/sh\necho a stand-in listing\n"}) / "ixsmi"
        cards.chmod(0o755)
        host, reports, state = fleet.hosts["a"], tmp_path / "reports", tmp_path / "a/state/servers/a"
        host["bi100_env"]["PATH"] = str(cards.parent)
        runs = []
        for release, key in (("1", OLD_KEY), ("2", NEW_KEY)):
            words = command(fleet.ports["a"], "--max-num-seqs", release)
            host.update(bi100_service_command=words, bi100_api_key=key, bi100_python=PYTHON)
            host["bi100_service_env"] = {"TOY_RELEASE": release}
            runs.append(fleet.play("site").passed().report["run"])

        (reports / "20200101T000000Z-dead.json").write_text('{"schema": 1, "nodes"')
        before = contents(tmp_path / "a"), (reports / "latest.json").read_bytes()
        output = fleet.play("history").passed().output
        kept = releases(reports, "a")
        assert [(each["name"], each["serving"]) for each in kept] == [(runs[1], True), (runs[0], False), ("0", False)]
        assert kept[0]["generation"] == kept[1]["generation"]
        assert "--max-num-seqs: 1 → 2" in output
        assert "-dead.json can't be read" in output
        assert [each["run"] for each in json.loads((reports / "history.json").read_text())["runs"]] == runs[::-1]
        assert OLD_KEY not in output + (reports / "history.json").read_text()

        fleet.play("bundle").passed()
        parts = bundled(reports, "a")
        assert json.loads(parts["bundle.json"])["missing"] == {}
        assert parts["logs/server.log"] == parts["logs/server.log.1"]
        assert parts["logs/server.log"].endswith("the key is ********\n")
        assert parts["cards.txt"] == "a stand-in listing\n"
        assert json.loads(parts["last_run.json"])["run"] == runs[1]
        assert [name for name, text in parts.items() if OLD_KEY in text or NEW_KEY in text] == []
        assert (contents(tmp_path / "a"), (reports / "latest.json").read_bytes()) == before

        # A server that we started tells its name and its state to a controller that has lost the inventory.
        inventory, fleet.hosts = fleet.hosts, {"localhost": {}}
        fleet.play("discover", bi100_discover_dir=tmp_path / "found").passed()
        found = variables(tmp_path / "found/hosts.yml")["a"]
        assert found["bi100_state_dir"] == host["bi100_state_dir"]
        assert found["bi100_env"] == host["bi100_env"] | host["bi100_service_env"]
        assert "bi100_service_take_over" not in found

        fleet.hosts = inventory
        fleet.play("rollback", bi100_rollback_to=runs[0]).passed()
        assert fleet.serves() == {"a": "1"}

        (state / "releases.json").write_text((state / "releases.json").read_text()[:-20])
        host["bi100_python"] = "/nowhere/python3"
        fleet.play("bundle").passed()
        parts = bundled(reports, "a")
        assert {"versions.json", "state/servers/a/releases.json"} <= json.loads(parts["bundle.json"])["missing"].keys()
        assert {"logs/server.log", "state/manifest.json", "state/servers/a/running.json"} <= parts.keys()
        assert [name for name, text in parts.items() if OLD_KEY in text or NEW_KEY in text] == []
        assert "releases.json is damaged" in fleet.play("history").failed().output
