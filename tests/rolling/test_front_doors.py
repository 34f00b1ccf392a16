"""Stand-in servers with TLS, behind two real HAProxy instances and a real nginx at once, under streaming load."""

import json
import re
import sys
from contextlib import ExitStack

import pytest

from lab import haproxy, nginx, tls
from lab.load import load
from tests.support.balancers import get, start_by_hand
from tests.support.playbook import ROOT
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(haproxy.why_not() or nginx.why_not()), reason="needs HAProxy and nginx")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Only a is rolled, and b serves meanwhile."""
    folder = tmp_path_factory.mktemp("doors")
    with toy_fleet(folder, "a", "b") as fleet, ExitStack() as stack:
        ca = tls.authority(folder)
        flags = tls.server_flags(ca)
        for name, host in fleet.hosts.items():
            host["bi100_service_command"] += flags
            host["bi100_nginx_server"] = f"127.0.0.1:{fleet.ports[name]}"
            start_by_hand(fleet, name)
        fleet.common |= {"bi100_tls_ca": str(ca), "bi100_tls_name": tls.NAME}
        fleet.pair = [stack.enter_context(haproxy.haproxy(fleet.ports, ca)) for _ in range(2)]
        fleet.nginx = stack.enter_context(nginx.nginx(fleet.ports.values(), ca))
        fleet.common |= {"bi100_haproxy_socket": [str(each.socket) for each in fleet.pair], **fleet.nginx.settings}
        yield fleet


def reloading(path, balancer):
    code = f"from lab.haproxy import *; Balancer({balancer.port}, Path('{balancer.socket}')).reload()"
    path.write_text(
        json.dumps([{"ansible.builtin.command": {"argv": [sys.executable, "-c", code], "chdir": str(ROOT)}}])
    )
    return str(path)


def test_the_floor_holds_on_each_and_all_must_answer(fleet):
    wanted = {"bi100_service_env": {"TOY_RELEASE": "never"}, "bi100_min_serving": 1}
    fleet.pair[1].ask("set server inference/b state drain")
    halted = fleet.play("plan", "--limit", "a", **wanted).failed().report["halted"]
    fleet.pair[1].ask("set server inference/b state ready")
    assert "would leave fewer than" in halted
    sockets = [str(fleet.pair[0].socket), str(fleet.folder / "gone.sock")]
    run = fleet.play("site", "--limit", "a", **wanted, bi100_haproxy_socket=sockets).failed()
    assert (run.outcomes, "gone.sock" in run.nodes["a"]["message"]) == ({"a": "refused"}, True)


def test_no_request_fails_though_haproxy_is_reloaded_in_mid_rollout(fleet, tmp_path):
    (standby, active), before = fleet.pair, fleet.nginx.upstream.read_bytes()
    (tmp_path / "nothing.yml").write_text("- ansible.builtin.debug: {msg: nothing}")
    hooks = {
        "bi100_drain_tasks": reloading(tmp_path / "drain.yml", active),
        "bi100_return_tasks": tmp_path / "nothing.yml",
        "bi100_gate_tasks": reloading(tmp_path / "gate.yml", standby),
    }
    release = {"bi100_service_env": {"TOY_RELEASE": "new"}, "bi100_soak": 2, "bi100_canary_weights": [50]}
    with load(active.port, 4, tokens=50, pause=0) as first, load(fleet.nginx.port, tokens=200, pause=0) as second:
        node = fleet.play("site", "--limit", "a", **hooks, **release, bi100_min_serving=1).passed().nodes["a"]
    assert (first.errors, second.errors, min(first.complete, second.complete) > 5) == ([], [], True)
    assert (node["outcome"], list(node["balancer"]["states"].values())) == ("upgraded", ["ready"] * 3)

    mended, noticed = (note for note in node["notes"] if "put the node back" in note)
    assert (str(active.socket) in mended, "drained again" in mended) == (True, True)
    assert (str(standby.socket) in noticed, "before it passed the gate" in noticed) == (True, True)
    errors = next(each["reason"] for each in node["gate"] if each["name"] == "soak_errors")
    assert re.search(r"old release 0 of [1-9]", errors), errors  # it was watched where the traffic is

    assert fleet.nginx.upstream.read_bytes() == before
    for each in fleet.pair:
        assert [(row["status"], row["uweight"]) for row in each.servers().values()] == [("UP", "1")] * 2
    for door in (*fleet.pair, fleet.nginx):
        assert {get(door.port, "/release")[1] for _ in range(6)} == {b"new", b""}
