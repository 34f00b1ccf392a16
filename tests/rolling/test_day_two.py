"""An operator's day on one fleet of stand-in servers behind a real HAProxy. tests/cycle has what can go wrong on it."""

import http.client
import http.server
import json
import re
import subprocess
import threading
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ports

from lab import haproxy, processes
from tests.support import playbook
from tests.support.fleet import contents
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(haproxy.why_not()), reason="needs HAProxy")
BRIEF = {"ANSIBLE_STDOUT_CALLBACK": "bi100.fleet.brief", "PYTHONUNBUFFERED": ""}
UNREACHABLE = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1"}


@pytest.fixture
def fleet(tmp_path):
    """Both servers were started by hand."""
    with toy_fleet(tmp_path, "a", "b") as fleet, haproxy.haproxy(fleet.ports) as fleet.balancer:
        for host in fleet.hosts.values():
            env = {**host["bi100_env"], "TOY_RELEASE": "found", "SSH_TTY": "/dev/pts/0"}
            with Path(host["bi100_service_dir"], "nohup.out").open("w") as log:
                subprocess.Popen(host["bi100_service_command"], env=env, cwd=host["bi100_service_dir"], stdout=log)
        processes.wait_until(lambda: set(fleet.serves().values()) == {"found"}, "the servers")
        fleet.found = {name: contents(fleet.folder / name / "site") for name in fleet.hosts}
        fleet.common |= {
            "bi100_haproxy_socket": str(fleet.balancer.socket),
            "bi100_service_take_over": True,
            "bi100_service_env": {"TOY_RELEASE": "r1", "HF_TOKEN": "hf-secret"},
            "bi100_min_serving": 1,
        }
        yield fleet


@pytest.fixture
def hook():
    """The address of a webhook, and what it has been sent."""
    posted = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if posted[-1]["event"] == "started" else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook-token", posted
        server.shutdown()


def pids(fleet):
    return {name: ports.listener("127.0.0.1", port) for name, port in fleet.ports.items()}


def statuses(fleet):
    return "".join(row["status"][0] for row in fleet.balancer.servers().values())


def test_a_day_from_the_first_rollout_to_uninstalling(fleet, hook):
    a_reviewed_plan_is_carried_out_only_while_it_holds(fleet, hook)
    a_long_step_says_what_it_waits_for_and_a_restart_keeps_the_release(fleet)
    a_node_in_maintenance_stays_stopped_even_when_switched_off(fleet)
    it_comes_back_through_the_gate_on_the_fleets_release(fleet)
    uninstalling_leaves_the_nodes_as_found_and_only_what_is_not_ours(fleet)


def a_reviewed_plan_is_carried_out_only_while_it_holds(fleet, hook):
    (url, posted), reviewed = hook, fleet.folder / "reviewed.json"
    plan = fleet.play("plan").passed()
    reviewed.write_text(json.dumps(plan.report))
    assert plan.nodes["a"]["plan"]["settings"] == [
        {"name": "TOY_RELEASE", "old": "found", "new": "r1"},
        {"name": "HF_TOKEN", "old": None, "new": "********"},
    ]
    assert "a, b: Restarts, because" in plan.output
    assert "Patches added: limit" in plan.output

    fleet.hosts["b"]["bi100_service_env"] = {"TOY_RELEASE": "r1", "HF_TOKEN": "hf-another"}
    refused = fleet.play("site", bi100_plan=reviewed, bi100_notify_url=url).failed()
    assert "b: bi100_service_env changed. Plan again." in refused.report["halted"]
    assert fleet.serves() == {"a": "found", "b": "found"}

    del fleet.hosts["b"]["bi100_service_env"]
    run = fleet.play("site", bi100_plan=reviewed, bi100_notify_url=url, env=BRIEF).passed()
    assert fleet.serves() == {"a": "r1", "b": "r1"}
    assert [each["event"] for each in posted] == ["halted", "started", "canary_passed", "finished"]
    assert posted[2]["outcomes"] == {"a": "upgraded", "b": "not_reached"}
    assert "Couldn't post `started` to bi100_notify_url: status 500" in run.output
    assert "TASK" not in run.output and run.output.endswith(".html\n")
    said = plan.output + refused.output + run.output + json.dumps([posted, run.report]) + reviewed.read_text()
    assert not re.search("hf-secret|hf-another|hook-token", said)


def a_long_step_says_what_it_waits_for_and_a_restart_keeps_the_release(fleet):
    before, hold = pids(fleet), fleet.folder / "a/hold"
    hold.touch()
    held = http.client.HTTPConnection("127.0.0.1", fleet.balancer.port)
    fleet.balancer.ask("set server inference/b state drain")
    held.request("GET", "/hold")
    processes.wait_until(lambda: fleet.balancer.servers()["a"]["scur"] == "1", "the request")
    fleet.balancer.ask("set server inference/b state ready")
    newer = {"bi100_service_env": {"TOY_RELEASE": "r2"}}
    with playbook.start("restart", fleet.inventory, env=BRIEF, bi100_drain_timeout=100, **newer) as process:
        line = next((line for line in process.stdout if re.search("open requests", line)), "")
        hold.unlink()
        rest = process.stdout.read()
    assert re.match(r"wave 1 of 2  a  draining, \d+ s  open requests: 1\n", line), rest
    run = playbook.Run(process.returncode, rest, fleet.folder / "reports").passed()
    assert (held.getresponse().status, run.outcomes) == (200, {"a": "restarted", "b": "restarted"})
    assert (fleet.serves(), statuses(fleet)) == ({"a": "r1", "b": "r1"}, "UU")
    assert not set(pids(fleet).values()) & set(before.values())
    held.close()


def a_node_in_maintenance_stays_stopped_even_when_switched_off(fleet):
    reason = {"bi100_maintenance_reason": "a <new> fan"}
    assert fleet.play("maintenance", "--limit", "b", **reason).passed().outcomes == {"b": "stopped"}
    assert (fleet.serves(), statuses(fleet)) == ({"a": "r1", "b": None}, "UM")

    fleet.common |= {"bi100_service_env": {"TOY_RELEASE": "r2"}, "bi100_min_serving": 0}
    run = fleet.play("site").passed()
    assert (run.outcomes, run.nodes["b"]["maintenance"]["reason"]) == (
        {"a": "upgraded", "b": "unchanged"},
        "a <new> fan",
    )
    assert (fleet.serves(), statuses(fleet)) == ({"a": "r2", "b": None}, "UM")

    on = fleet.hosts["b"]
    fleet.hosts["b"] = {**on, **UNREACHABLE, "ansible_port": processes.free_port()}
    assert "b: in maintenance since" in fleet.play("audit").passed().output
    fleet.hosts["b"] = on


def it_comes_back_through_the_gate_on_the_fleets_release(fleet):
    before = pids(fleet)["a"]
    run = fleet.play("maintenance", bi100_maintenance=False).passed()
    assert (run.outcomes, bool(run.nodes["b"]["gate"])) == ({"a": "unchanged", "b": "returned"}, True)
    assert (fleet.serves(), statuses(fleet), pids(fleet)["a"]) == ({"a": "r2", "b": "r2"}, "UU", before)
    assert json.loads((run.reports / "maintenance.json").read_text())["nodes"] == {}


def uninstalling_leaves_the_nodes_as_found_and_only_what_is_not_ours(fleet):
    (fleet.folder / "b/state/notes.txt").write_text("the site's own")
    assert fleet.play("uninstall").passed().outcomes == {"a": "uninstalled", "b": "uninstalled"}
    assert (fleet.serves(), statuses(fleet)) == ({"a": "found", "b": "found"}, "UU")
    assert {name: contents(fleet.folder / name / "site") for name in fleet.hosts} == fleet.found
    assert Path(f"/proc/{pids(fleet)['a'].pid}/fd/1").resolve() == fleet.folder / "a/nohup.out"
    assert [path.name for path in fleet.folder.glob("*/state/*")] == ["notes.txt"]
    assert not (fleet.folder / "a/state").exists()
