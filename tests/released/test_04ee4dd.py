"""Two nodes and three balancers as release 04ee4dd left them, opened by today's playbooks."""

import json
import shutil
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from lab import haproxy, nginx, processes, system
from tests.support.fleet import contents

FROZEN, STOOD = Path(__file__).with_name("04ee4dd"), Path("/srv/fleet/pair")
PORTS = {"a": 8001, "b": 8002}
USUAL = {"a": ("UP", "2"), "b": ("UP", "1")}


def read(path):
    return json.loads(path.read_text())


class Pair:
    """`moment` names the folder that is laid over `settled`. The nodes in `serving` get their servers back."""

    def __init__(self, machine, moment, serving):
        self.play = machine.play
        machine.frozen = machine.folder / "frozen"
        for layer in ("settled", moment):
            shutil.copytree(FROZEN / layer, machine.frozen / "pair", dirs_exist_ok=True)
        self.folder = machine.thaw("pair", "pair")
        for name in serving:
            running = STOOD / name / f"state/servers/{name}/running.json"
            system.run(*machine.enter, sys.executable, FROZEN.with_name("revive.py"), running)
        system.run(*machine.enter, "nginx", "-p", STOOD, "-c", STOOD / "nginx.conf")
        self.haproxies = []
        for port, name in ((8080, "first"), (8081, "second")):
            system.run(*machine.enter, "haproxy", "-D", "-f", STOOD / f"{name}.cfg")
            self.haproxies.append(haproxy.Balancer(port, self.folder / f"{name}.sock"))

    def balanced(self):
        """Each HAProxy's status and weight of each server."""
        rows = [each.servers() for each in self.haproxies]
        return [{name: (row["status"], row["uweight"]) for name, row in each.items()} for each in rows]

    def processes(self):
        return [read(path)["server"] for path in sorted(self.folder.glob("*/state/servers/*/running.json"))]

    def serves(self, name):
        with closing(HTTPConnection("127.0.0.1", PORTS[name])) as connection:
            connection.request("GET", "/release")
            return connection.getresponse().read().decode()


@pytest.fixture
def pair(machine):
    if reason := haproxy.why_not() or nginx.why_not():
        pytest.skip(reason)
    return lambda moment, serving=PORTS: Pair(machine, moment, serving)


def test_a_settled_fleet_needs_no_restart_knows_its_past_and_can_undo_its_last_rollout(pair):
    fleet = pair("settled")
    before, then = (fleet.processes(), contents(fleet.folder / "a/site")), read(fleet.folder / "reports/history.json")

    fleet.play("history").passed()
    now = read(fleet.folder / "reports/history.json")
    for old, new in zip(then["runs"], now["runs"], strict=True):
        assert old.items() <= new.items()
    for name in PORTS:
        for old, new in zip(then["nodes"][name]["releases"], now["nodes"][name]["releases"], strict=True):
            assert old.items() <= new.items()

    run = fleet.play("site").passed()
    assert (run.outcomes, "changed=1" in run.output) == (dict.fromkeys(PORTS, "unchanged"), False)
    assert (fleet.processes(), contents(fleet.folder / "a/site")) == before

    back = fleet.play("rollback", "--check").passed().nodes
    for name in PORTS:
        first_release = then["nodes"][name]["releases"][1]
        assert back[name]["plan"]["generation"] == first_release["generation"]
        assert back[name]["plan"]["settings"] == [
            {"name": "toy_limit", "old": "3", "new": "2"},
            {"name": "TOY_RELEASE", "old": "r2", "new": "r1"},
        ]


def test_a_node_returns_from_maintenance_to_where_it_stood_in_each_balancer(pair):
    fleet = pair("maintenance", serving=["a"])
    for each in fleet.haproxies:
        each.ask("set server inference/b state maint")  # as that run left it
    switched_off = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": processes.free_port()}
    fleet.play("audit", "--limit=b", **switched_off).passed()
    assert read(fleet.folder / "reports/audit.json")["nodes"]["b"]["maintenance"]["reason"] == "a new fan"

    node = fleet.play("maintenance", "--limit=b", bi100_maintenance=False).passed().nodes["b"]
    assert (node["outcome"], fleet.serves("b")) == ("returned", "r2")
    assert [each["b"][0] for each in fleet.balanced()] == ["UP", "DRAIN"]
    assert (fleet.folder / "upstream.conf").read_bytes() == (FROZEN / "settled/upstream.conf").read_bytes()


def test_a_rollout_that_was_killed_in_its_soak_resumes_with_the_usual_weights(pair):
    fleet = pair("soaking")
    for each in fleet.haproxies:
        each.ask("set weight inference/a 10; set weight inference/b 50")  # as that run left it
    assert fleet.play("site", "--limit=a", bi100_unlock=True).passed().outcomes == {"a": "upgraded"}
    assert ([fleet.serves(name) for name in PORTS], fleet.balanced()) == (["r3", "r2"], [USUAL, USUAL])
