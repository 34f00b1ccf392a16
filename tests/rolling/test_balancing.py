"""Stand-in servers behind a real HAProxy."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.haproxy import HAProxy
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure

from lab import haproxy, processes
from tests.support import toy
from tests.support.balancers import get, settings, toy_server
from tests.support.playbook import play
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(haproxy.why_not()), reason="needs HAProxy")
READY = {"inference": "ready"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with toy_server(folder) as port:
        yield port, folder / "hold"


@contextmanager
def behind(line, other, **more):
    """Server `a` has this port and these options."""
    with haproxy.haproxy({"a": line, "b": other}) as balancer:
        yield balancer, HAProxy(settings(haproxy_socket=str(balancer.socket), nodes=["b"], **more))


@pytest.mark.parametrize(
    ("options", "command", "up", "parked"),
    [
        ("", "state ready", True, False),
        ("no-check", "state ready", True, False),
        ("no-check", "health down", False, False),
        ("", "state drain", False, True),
        ("", "state maint", False, True),
        ("", "weight 0", False, True),
        ("backup", "state ready", False, True),
    ],
)
def test_only_a_server_that_gets_traffic_counts_as_serving(server, options, command, up, parked):
    with behind(f"{server[0]} {options}", server[0]) as (balancer, ours):
        balancer.ask(f"set server inference/a {command}")
        standing = ours.read()
        assert (standing.up, standing.parked, "a" in ours.serving()["inference"]) == (up, parked, up)
        assert bool(ours.notes()) == ((options, up) == ("no-check", True))


@pytest.mark.parametrize("options", ["inter 2s", "inter 2s fall 1", "inter 2s rise 3", "no-check track b"])
def test_a_server_that_haproxy_cannot_reach_gets_no_traffic(options):
    nowhere = processes.free_port()
    with behind(f"{nowhere} {options}", nowhere, haproxy_check_timeout=0.5) as (_, ours):
        ours.drain(1, cut=False)
        with pytest.raises(Failure, match=f"hasn't passed inference/a at 127.0.0.1:{nowhere}"):
            ours.restore(READY, should_be_up=True)
        assert not ours.read().up


@pytest.mark.parametrize("options", ["", "fall 1 rise 2", "no-check", "no-check track b"])
def test_a_server_that_it_can_reach_comes_back(server, options):
    with behind(f"{server[0]} {options}", server[0]) as (_, ours):
        ours.drain(1, cut=False)
        ours.restore(READY, should_be_up=True)
        assert ours.read().up


@pytest.mark.parametrize(("options", "sticky"), [("", "move"), ("on-marked-down shutdown-sessions", "wait")])
def test_a_drain_with_sticky_clients_ends_and_cuts_nothing(server, options, sticky):
    port, hold = server
    hold.touch()
    line = f"{port} cookie a {options}\n    cookie node insert"
    with behind(line, port) as (balancer, ours), ThreadPoolExecutor() as pool:
        held = pool.submit(get, balancer.port, "/hold", Cookie="node=a")
        processes.wait_until(lambda: balancer.servers()["a"]["scur"] == "1", "the request")
        draining = pool.submit(ours.drain, 100, cut=False)

        def moved():
            assert get(balancer.port, "/", Cookie="node=a")[0] == 200
            return balancer.servers()["b"]["stot"] != "0" or (
                sticky == "wait" and int(balancer.servers()["a"]["stot"]) > 9
            )

        try:
            processes.wait_until(moved, "the sticky client's next requests")
            time.sleep(0.3)
            assert not draining.done()
        finally:
            hold.unlink()
        assert (held.result()[0], draining.result(), balancer.servers()["a"]["status"]) == (200, None, "MAINT")


def test_a_reload_during_a_drain_is_noticed_and_mended(server):
    port, hold = server
    hold.touch()
    with behind(port, port) as (balancer, ours), ThreadPoolExecutor() as pool:
        try:
            held = pool.submit(get, balancer.port, "/hold")
            processes.wait_until(lambda: balancer.servers()["a"]["scur"] == "1", "the request")
            ours._count = lambda *_, count=ours._count: count("scur") + hold.exists()  # as if traffic kept coming
            draining = pool.submit(ours.drain, 100, cut=False)
            processes.wait_until(lambda: balancer.servers()["a"]["status"] == "DRAIN", "the drain")
            balancer.reload()
            processes.wait_until(lambda: ours.slipped, "the drain to notice")
            assert (balancer.servers()["a"]["scur"], held.done(), ours.sees_all()) == ("0", False, False)
        finally:
            hold.unlink()
        assert (held.result()[0], draining.result(), balancer.servers()["a"]["status"]) == (200, None, "MAINT")


def test_a_node_leaves_every_backend_under_every_name_and_gets_each_state_back(server):
    port, hold = server
    elsewhere = f"""{port}
        server twin 127.0.0.1:{port} weight 0
        backend batch
        server a 127.0.0.1:{processes.free_port()}
        server resting 127.0.0.1:{port} disabled
        server follower 127.0.0.1:{port} track inference/a
        backend direct
        server mapped [::ffff:127.0.0.1]:{port}
        frontend more
        bind 127.0.0.1:{(front := processes.free_port())}
        default_backend direct"""
    before = {"inference": "ready", "inference/twin": "ready", "batch/resting": "maint"}
    before |= {"batch/follower": "ready", "direct/mapped": "ready"}
    hold.touch()
    with behind(port, elsewhere, haproxy_backend="inference") as (balancer, ours), ThreadPoolExecutor() as pool:
        try:
            assert (ours.read().states, "batch, direct, inference" in ours.notes()[0]) == (before, True)
            held = pool.submit(get, front, "/hold")
            processes.wait_until(lambda: ours._count("scur"), "the request")
            with pytest.raises(Failure, match="1 requests are still open"):
                ours.drain(0.3, cut=False)
        finally:
            hold.unlink()
        ours.drain(60, cut=False)
        assert (held.result()[0], get(front, "/")[0], balancer.servers()["b"]["status"]) == (200, 503, "UP")
        assert set(ours.read().states.values()) == {"maint"}
        ours.restore(before, should_be_up=True)
        assert (ours.read().states, get(front, "/")[0]) == (before, 200)


def test_the_balancers_host_needs_no_container_engine(tmp_path):
    """The task has the node's settings, and runs elsewhere."""
    (tmp_path / "hosts.ini").write_text("[inference]\na bi100_container=vllm\n")
    (tmp_path / "drain.yml").write_text(
        "- hosts: inference\n  gather_facts: false\n  environment: {PATH: /nowhere}\n"
        "  tasks: [{bi100.fleet.balancer: {state: drained}, delegate_to: localhost}]\n"
    )
    with haproxy.haproxy({"a": processes.free_port()}) as balancer:
        play(tmp_path / "drain.yml", tmp_path / "hosts.ini", bi100_haproxy_socket=balancer.socket).passed()
        assert balancer.servers()["a"]["status"] == "MAINT"


def test_a_rollout_goes_by_what_the_balancer_and_the_nodes_show(tmp_path, server):
    """No run comes to c, which serves all along."""
    with toy_fleet(tmp_path, "a", "b", "c") as fleet, haproxy.haproxy({**fleet.ports, "c": server[0]}) as balancer:
        fleet.common["bi100_haproxy_socket"] = str(balancer.socket)
        balancer.ask("set server inference/a state maint")
        # The second wave's hook ends the canary, after every step of that one has passed.
        hook, address = tmp_path / "return.yml", f"http://127.0.0.1:{fleet.ports['b']}/exit"
        hook.write_text(f"- {{ansible.builtin.uri: {{url: '{address}', use_proxy: false}}}}")
        fleet.hosts["a"]["bi100_return_tasks"] = str(hook)
        run = fleet.play("site", "--limit", "a,b").failed()
        assert (run.report["waves"], run.outcomes) == ([["b"], ["a"]], {"a": "upgraded", "b": "failed"})
        assert "no server runs" in run.nodes["b"]["message"]

        balancer.ask("set server inference/a state ready")
        fleet.groups = {"pool": {"hosts": {name: {} for name in "abc"}}}
        toy.write(tmp_path, {"group_vars/pool.yml": "bi100_min_serving: 50%\nbi100_service_env: {TOY_RELEASE: r2}\n"})
        processes.wait_until(lambda: balancer.servers()["b"]["status"] == "DOWN", "HAProxy to miss b")
        halted = fleet.play("plan", "--limit", "a").failed().report["halted"]
        assert "bi100_min_serving (2 in pool) nodes serving: 2 of 3" in halted
