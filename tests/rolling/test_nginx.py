"""Stand-in servers behind a real nginx."""

import http.client
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers import nginx as ours
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.base import Companion
from ansible_collections.bi100.fleet.plugins.module_utils._base import tcp
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal

from lab import nginx, processes
from lab.load import load
from tests.support.balancers import get, settings, start_by_hand, toy_server
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(nginx.why_not()), reason="needs nginx")
READY = {"inference": "ready"}


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with toy_server(tmp_path_factory.getbasetemp()) as first, toy_server(tmp_path_factory.getbasetemp()) as second:
        yield first, second


@pytest.fixture
def proxy(ports):
    with nginx.nginx(ports) as proxy:
        yield proxy


@pytest.fixture
def old_proxy(ports):
    with nginx.nginx(ports, program=nginx.OLD, more="") as proxy:
        yield proxy


def door(proxy, port, **more):
    return ours.Nginx(settings(**{**proxy.settings, "bi100_nginx_server": f"127.0.0.1:{port}", **more}))


def reached(proxy, **headers):
    return {int(get(proxy.port, "/port", **headers)[1]) for _ in range(4)}


def test_a_drain_waits_for_the_old_workers_request_and_the_file_comes_back(
    old_proxy, ports, tmp_path_factory, monkeypatch
):
    proxy = old_proxy
    real, hold = proxy.upstream.with_name("real"), tmp_path_factory.getbasetemp() / "hold"
    proxy.upstream.rename(real)
    proxy.upstream.symlink_to(real.name)
    before = real.read_bytes().replace(b"\n", b"\r\n")
    real.write_bytes(before)
    real.chmod(0o640)
    hold.touch()
    with ThreadPoolExecutor() as pool:
        try:
            held = pool.submit(get, proxy.port, "/hold")
            processes.wait_until(lambda: any(each.state == "01" for each in tcp.sockets(ports[0])), "the request")
            with pytest.raises(Failure, match="1 requests are still open"):
                door(proxy, ports[0]).drain(0.3, cut=False)
            assert reached(proxy) == {ports[1]}
            monkeypatch.setattr(ours, "QUIET", 0.2)
            door(proxy, ports[0]).restore(READY, should_be_up=True)
            door(proxy, ports[1]).drain(60, cut=False)  # another server's request doesn't hold it up
            assert (reached(proxy), held.done()) == ({ports[0]}, False)
        finally:
            hold.unlink()
        assert held.result()[0] == 200
    door(proxy, ports[1]).restore(READY, should_be_up=True)
    assert (real.read_bytes(), real.stat().st_mode & 0o777, proxy.upstream.is_symlink()) == (before, 0o640, True)
    assert reached(proxy) == set(ports)


def test_nodes_of_one_wave_lose_no_edit_and_a_hard_link_stays(proxy, ports):
    before, link = proxy.upstream.read_bytes(), proxy.upstream.with_name("link")
    os.link(proxy.upstream, link)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda port: door(proxy, port).drain(60, cut=False), ports))
        assert link.read_bytes().count(b" down;") == 2
        list(pool.map(lambda port: door(proxy, port).restore(READY, True), ports))
    assert (proxy.upstream.read_bytes(), link.stat().st_nlink) == (before, 2)


def test_a_mark_that_was_never_loaded_is_loaded_once(proxy, ports):
    proxy.upstream.write_text(proxy.upstream.read_text().replace("max_fails=0", "max_fails=0 down", 1))
    first = door(proxy, ports[0])
    assert (first.read().parked, "has changed since" in first.notes()[0]) == (True, True)
    first.drain(60, cut=False)
    assert reached(proxy) == {ports[1]}
    first.restore({"inference": "maint"}, should_be_up=True)
    assert (proxy.reloads(), first.serving()) == (1, {"inference": [f"127.0.0.1:{ports[1]}"]})


@pytest.mark.parametrize("rejected_by", ["test", "master"])
def test_a_reload_that_fails_leaves_the_file_and_the_traffic(proxy, ports, rejected_by):
    first, before = door(proxy, ports[0], bi100_nginx_timeout=0.5), proxy.upstream.read_bytes()
    first.read()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line, complaint = {
            "test": ("nonsense;", "unknown directive"),
            "master": (f"listen 127.0.0.1:{taken.getsockname()[1]};", "hasn't replaced its workers"),
        }[rejected_by]
        proxy.config.write_text(proxy.config.read_text().replace("location", f"{line} location"))
        with pytest.raises(Failure, match=complaint):
            first.drain(60, cut=False)
        assert (proxy.upstream.read_bytes(), reached(proxy)) == (before, set(ports))


def test_what_would_drain_nothing_is_refused(proxy, ports):
    copy = proxy.upstream.with_name("copy.conf")
    copy.write_bytes(proxy.upstream.read_bytes())
    for name, value, complaint in [
        ("upstream_file", str(copy), "doesn't load"),
        ("upstream_file", f"{copy}.gone", "There is no file"),
        ("server", "127.0.0.1", "more than one line"),
        ("server", "gpu-9", f"no server `gpu-9` .* which has 127.0.0.1:{ports[0]}"),
        ("upstream", "other", "in the upstream other"),
        ("command", f"{copy}.gone", "can't be run"),
        ("command", f"{' '.join(proxy.command)} -g 'pid twice;'", "duplicate"),
    ]:
        with pytest.raises(Refusal, match=complaint):
            door(proxy, ports[0], **{f"bi100_nginx_{name}": value}).read()
    proxy.config.write_text(proxy.config.read_text().replace("nginx.pid", "another.pid"))
    with pytest.raises(Refusal, match="doesn't run"):
        door(proxy, ports[0]).read()


def test_a_server_that_cannot_be_reached_does_not_count_and_stays_down():
    with nginx.nginx([processes.free_port()]) as proxy:
        only = door(proxy, 0, bi100_nginx_server="127.0.0.1", bi100_nginx_timeout=2)
        assert (only.read().up, only.read().parked, only.serving()) == (False, False, {})
        proxy.upstream.write_text(proxy.upstream.read_text().replace("max_fails=0", "down"))
        with pytest.raises(Failure, match="hasn't reached"):
            only.restore(READY, should_be_up=True)
        assert only.read().states == {"inference": "maint"}


def test_every_line_of_the_node_is_drained_and_gets_its_own_state_back(proxy, ports):
    first, second = ports
    folder = proxy.config.parent
    (folder / "bare.list").write_text(f"server 127.0.0.001:{first};\nserver 127.0.0.1:{first} down;\n")
    (folder / "batch.site").write_text(
        f"upstream batch {{ include bare.list; server localhost:{first}; server 127.0.0.1:{second}; }}\n"
        f"server {{ listen 127.0.0.1:{proxy.port}; server_name batch; location / {{ proxy_pass http://batch; }} }}\n"
    )
    proxy.config.write_text(proxy.config.read_text().removesuffix("}\n") + "include *.site; }")
    files = {path: path.read_bytes() for path in (proxy.upstream, folder / "bare.list", folder / "batch.site")}
    node = door(proxy, first, bi100_nginx_upstream="inference")
    before = node.read().states
    assert (list(before.values()), node.obstacles()) == (["ready", "ready", "maint", "ready"], [])
    node.drain(60, cut=False)
    assert (reached(proxy), reached(proxy, Host="batch"), proxy.reloads()) == ({second}, {second}, 1)
    node.restore(before, should_be_up=True)
    assert ({path: path.read_bytes() for path in files}, reached(proxy, Host="batch")) == (files, {first, second})


def test_a_drain_outlasts_a_client_that_an_old_worker_would_pass_to_the_node(ports, monkeypatch):
    monkeypatch.setattr(ours, "QUIET", 0.1)
    with nginx.nginx(ports, more="keepalive_min_timeout 70s;") as proxy:
        with closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as client:

            def ask():
                client.request("GET", "/port")
                return int(client.getresponse().read())

            assert ask() == ports[0]
            with pytest.raises(Failure, match="old workers may still pass on requests"):
                door(proxy, ports[1]).drain(0.5, cut=False)
            assert ask() == ports[1]
        door(proxy, ports[1]).drain(60, cut=False)
        assert reached(proxy) == {ports[0]}


def test_no_request_of_a_keep_alive_client_is_lost_to_reloads(proxy, ports):
    with load(proxy.port, clients=8, tokens=0, pause=0) as tally:
        for _ in range(5):
            door(proxy, ports[0]).drain(60, cut=False)
            door(proxy, ports[0]).restore(READY, should_be_up=True)
    assert (tally.errors, proxy.reloads()) == ([], 10)
    assert 8 < tally.connections < tally.complete


@pytest.mark.parametrize(
    ("program", "more", "obstacle", "note"),
    [
        (nginx.NEW, nginx.MIN_TIMEOUT, "", ""),
        (nginx.NEW, "", "needs `keepalive_min_timeout 75s;`", ""),
        (nginx.NEW, "keepalive_min_timeout 0;", "", "With keepalive_min_timeout 0"),
        (nginx.OLD, "", "", "1.27.4 or later"),
        (nginx.OLD, "keepalive_timeout 0;", "", ""),
    ],
)
def test_the_plan_is_told_what_a_reload_would_lose(ports, program, more, obstacle, note):
    with nginx.nginx(ports, program=program, more=more) as proxy:
        node = door(proxy, ports[0])
        assert [obstacle in each for each in node.obstacles()] == [True] * bool(obstacle)
        assert [note in each for each in node.notes()] == [True] * bool(note)


def test_a_companion_that_is_not_ready_stays_out_and_holds_nobody_up(ports):
    def companion(port, stored):
        return Companion(str(port), {"nginx_server": f"127.0.0.1:{port}"}, "", stored, should_be_up=True)

    silent, unlisted = processes.free_port(), 1
    with nginx.nginx([*ports, silent]) as proxy:
        first = door(proxy, ports[0])
        first.drain(60, False, [companion(port, None) for port in (unlisted, ports[1], silent)])
        assert proxy.upstream.read_text().count(" down;") == 3
        first.restore(READY, True, [companion(port, READY) for port in (unlisted, silent, ports[1])])
        assert (first.carried, proxy.reloads()) == ({str(ports[1]): {"inference": "maint"}}, 2)
        assert (reached(proxy), door(proxy, silent).read().states) == (set(ports), {"inference": "maint"})


def test_a_wave_costs_two_reloads_and_no_request(tmp_path, ports):
    """The third server is no node of the run, and takes the load meanwhile."""
    with toy_fleet(tmp_path, "a", "b") as fleet, nginx.nginx([*fleet.ports.values(), ports[0]]) as proxy:
        for name, host in fleet.hosts.items():
            host["bi100_nginx_server"] = f"127.0.0.1:{fleet.ports[name]}"
            start_by_hand(fleet, name)
        fleet.common |= {**proxy.settings, "bi100_waves": [2], "bi100_min_serving": 0}
        before = proxy.upstream.read_bytes()
        with load(proxy.port, clients=3, tokens=5, pause=0.05) as tally:
            run = fleet.play("site", bi100_service_env={"TOY_RELEASE": "new"}).passed()
        assert (run.report["waves"], set(run.outcomes.values())) == ([["a", "b"]], {"upgraded"})
        assert (proxy.reloads(), tally.errors, tally.complete > 10) == (2, [], True)
        assert (proxy.upstream.read_bytes(), [node["notes"] for node in run.nodes.values()]) == (before, [[], []])


def test_the_plan_refuses_a_way_past_the_upstream_and_names_the_lack_of_a_balancer(tmp_path):
    with toy_fleet(tmp_path, "a", "b") as fleet, nginx.nginx([fleet.ports["a"]]) as proxy:
        address = f"127.0.0.1:{fleet.ports['a']}"
        fleet.hosts["a"] |= {**proxy.settings, "bi100_nginx_server": address}
        direct = f"location /a/ {{ proxy_pass http://{address}/; }} location"
        proxy.config.write_text(proxy.config.read_text().replace("location", direct))
        for name in fleet.hosts:
            start_by_hand(fleet, name)
        run = fleet.play("plan", bi100_service_env={"TOY_RELEASE": "new"}).failed()
    assert (run.outcomes["a"], f"straight to {address} at {proxy.config}:" in run.output) == ("refused", True)
    warned = ["refuses requests" in "".join(node["plan"]["notes"]) for node in run.nodes.values()]
    assert (warned, "A node without a balancer refuses requests" in run.output) == ([False, True], True)
