"""Finding every way to a node in nginx's configuration. A table stands in for the name service."""

import socket

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers import (
    addresses,
    nginx_config,
    nginx_lines,
    nginx_reloads,
)
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal

from tests.support import toy

HOSTS = {
    "gpu-1.lan": ["10.0.0.1"],
    "both.lan": ["10.0.0.1", "fd00::1"],
    "pool.lan": ["10.0.0.1", "10.0.0.2"],
    "gpu-1": ["192.168.0.1"],
}
POOL = "upstream u { server 10.0.0.1:8000; server 10.0.0.2:8000; }"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    def look_up(host, port, real=socket.getaddrinfo):
        return [info for each in HOSTS.get(host, [host]) for info in real(each, port, flags=socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    yield
    addresses.resolved.cache_clear()


@pytest.fixture
def read(tmp_path):
    def read(http="", files=(), named=("u.conf",), file="u.conf", pool="", top=""):
        main = f"{top} http {{ include u.conf; {http} }}"
        toy.write(tmp_path, {"nginx.conf": main, "u.conf": POOL, **dict(files)})
        config = nginx_config.Configuration(tmp_path / "nginx.conf")
        paths = [tmp_path / name for name in named]
        wanted = nginx_lines.NodeIdentity(tmp_path / file, pool, "10.0.0.1:8000", "gpu-1", paths)
        return config, nginx_lines.find(config, wanted)

    return read


@pytest.mark.parametrize(
    ("addresses", "own"),
    [
        (["10.0.0.1:8000", "010.0.0.1:08000", "10.1:8000", "[::ffff:10.0.0.1]:8000", "GPU-1.lan:8000"], True),
        (["both.lan:8000", "[fd00:0::1]:8000"], True),
        (["gpu-1:8000", "192.168.0.1:8000"], True),
        (["10.0.0.1:8001", "10.0.0.1", "10.0.0.11:8000", "unknown.lan:8000", "unix:/run/a:8000"], False),
    ],
)
def test_other_spellings_of_the_address(read, addresses, own):
    lines = read(f"upstream v {{ {' '.join(f'server {each};' for each in addresses)} }}")[1]
    assert list(lines.all) == ["u", *(f"v/{each}" for each in addresses if own)]
    assert (lines.shared, lines.direct) == ([], [])


def test_a_name_of_several_machines_is_not_taken_for_the_node(read):
    lines = read("upstream v { server pool.lan:8000; }")[1]
    assert (list(lines.all), [each.address for each in lines.shared]) == (["u"], ["pool.lan:8000"])


def test_includes_are_followed_as_nginx_does(read):
    line = "server 10.0.0.1:8000;"
    files = {"d/a.conf": "upstream a { include bare; }", "d/.hidden.conf": f"upstream h {{ {line} }}", "bare": line * 2}
    files["d/x.conf"] = f"upstream x {{ {line} }}"
    lines = read("include d/[^x]*; include none/*;", files, top="stream { upstream s { include bare; } }")[1]
    assert list(lines.more) == ["s/10.0.0.1:8000", "s/10.0.0.1:8000+", "a/10.0.0.1:8000", "a/10.0.0.1:8000+"]


@pytest.mark.parametrize(("pool", "key"), [("", "my_list"), ("v", "v")])
def test_bare_lines_keep_the_key_that_earlier_releases_stored(read, pool, key):
    lines = read("upstream v { include 'my list'; }", {"my list": "server 10.0.0.1:8000;"}, (), "my list", pool)[1]
    assert list(lines.named) == [key]


def test_each_line_belongs_to_one_of_two_named_files(read):
    files = {f"{name}.conf": f"upstream {name} {{ server 10.0.0.1:8000; }}" for name in "vw"}
    named = ("u.conf", "v.conf")
    found = [list(read("include [vw].conf;", files, named, file)[1].all) for file in named]
    assert found == [["u", "w/10.0.0.1:8000"], ["v"]]


@pytest.mark.parametrize(
    ("text", "direct"),
    [
        ("proxy_pass http://10.0.0.1:8000/v1/;", True),
        ("proxy_pass http://gpu-1.lan:8000$request_uri;", True),
        ("grpc_pass 10.0.0.1:8000;", True),
        ("set $Node gpu-1; proxy_pass $scheme://${node}:8000;", True),
        ("map $a $to { default u; big $big; } map $a $big { ~x 10.0.0.1:8000; } proxy_pass http://$to;", True),
        ("proxy_pass http://u/10.0.0.1:8000;", False),
        ("proxy_pass http://10.0.0.1:9100;", False),
        ("set $a $a; map $upstream_addr $n { 10.0.0.1:8000 one; } proxy_pass http://$a;", False),
    ],
)
def test_requests_that_pass_no_upstream(read, text, direct):
    assert bool(read(text)[1].direct) == direct


def test_many_paths_hide_no_address(read):
    paths = " ".join(f"{number} /{number};" for number in range(10_001))
    text = f"map $a $path {{ {paths} }} map $a $to {{ a u; b 10.0.0.1:8000; }} proxy_pass http://$to$path;"
    assert [each.target for each in read(text)[1].direct] == ["10.0.0.1:8000"]


@pytest.mark.parametrize(
    ("http", "server", "unprotected"),
    [
        ("", "", True),
        ("keepalive_min_timeout 1m;", "", False),
        ("", "keepalive_min_timeout 500ms;", False),
        ("keepalive_min_timeout 1m;", "keepalive_min_timeout 0s;", True),
        ("server { keepalive_min_timeout 1m; }", "", True),
        ("keepalive_timeout 0 60;", "", False),
    ],
)
def test_keepalive_min_timeout_counts_where_the_nodes_requests_pass(read, http, server, unprotected):
    text = f"server {{ location / {{ include pass; }} {server} }} server {{ proxy_pass http://elsewhere; }} {http}"
    config, lines = read(text, {"pass": "\nproxy_pass http://U;"}, top="stream { server { proxy_pass u; } }")
    places = [config.where(each).rpartition("/")[2] for each in nginx_reloads.unprotected(config, lines)]
    assert places == ["pass:2"] * unprotected


def test_times():
    assert list(map(nginx_reloads.seconds, ["75", "1m 30s", "1h500ms"])) == [75, 90, 3600.5]


@pytest.mark.parametrize("text", ["include more;", " " * (nginx_config.MAX_BYTES + 1)], ids=["deep", "large"])
def test_limits(read, text):
    with pytest.raises(Refusal, match="more than 16 MiB, or includes that nest"):
        read("include more;", {"more": text})
