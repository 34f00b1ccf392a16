"""Which of nginx's servers count as serving. The files are real and a stand-in is the master, so no nginx is needed."""

import socket
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.nginx import Nginx

from tests.support import toy
from tests.support.balancers import settings


@pytest.mark.parametrize(("words", "serves"), [("", True), ("weight=2", True), ("backup", False), ("down", False)])
def test_a_server_that_answers_counts_only_if_it_takes_turns(tmp_path, words, serves):
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(("127.0.0.1", 0)) as other:
        address, others = (f"127.0.0.1:{each.getsockname()[1]}" for each in (ours, other))
        upstream = f"upstream u {{ server {address} {words}; server {others}; }}"
        toy.write(tmp_path, {"nginx.conf": "http { include u.conf; }", "u.conf": upstream})
        nginx = Nginx(settings(bi100_nginx_upstream_file=str(tmp_path / "u.conf"), bi100_nginx_server=address))
        nginx.master = SimpleNamespace(main_file=tmp_path / "nginx.conf", unloaded=lambda paths: [])

        standing, serving = nginx.read(), nginx.serving()["u"]
    assert (standing.up, standing.parked) == (serves, not serves)
    assert (address in serving, others in serving) == (serves, True)
