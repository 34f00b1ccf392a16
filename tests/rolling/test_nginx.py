"""Stand-in servers behind a real nginx."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers import nginx as ours
from ansible_collections.bi100.fleet.plugins.module_utils._base import tcp
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal

from lab import nginx, processes
from tests.support.doors import get, settings, toy_server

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


def door(proxy, port, **more):
    return ours.Nginx(settings(**{**proxy.settings, "bi100_nginx_server": f"127.0.0.1:{port}", **more}))


def reached(proxy):
    return {int(get(proxy.port, "/port")[1]) for _ in range(4)}


def test_a_drain_waits_for_the_old_workers_request_and_the_file_comes_back(proxy, ports, tmp_path_factory, monkeypatch):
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
    processes.wait_until(lambda: first.drain(60, False) or not first.master.predates(proxy.upstream), "a clock tick")
    workers = first.master.workers()
    first.restore({"inference": "maint"}, should_be_up=True)
    assert (first.master.workers(), first.serving()) == (workers, {"inference": [f"127.0.0.1:{ports[1]}"]})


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
