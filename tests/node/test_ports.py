"""A port on which a server has closed a connection."""

import os
import socket

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ports


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(ports, "TIMEOUT", 1)
    with socket.socket() as server:  # without SO_REUSEADDR, as vLLM's
        server.bind(("127.0.0.1", 0))
        server.listen()
        number = server.getsockname()[1]
        assert ports.listener("localhost", number).pid == os.getpid()
        with socket.create_connection(("127.0.0.1", number)) as client:
            server.accept()[0].close()
            assert client.recv(1) == b""
    return number


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_root_frees_it_without_waiting(port):
    assert len(list(ports.sockets(port))) == 1
    ports.free("127.0.0.1", port)
    assert list(ports.sockets(port)) == []


def test_others_wait_until_their_deadline(port, monkeypatch):
    monkeypatch.setattr(ports, "_TCP_REPAIR", -1)  # refused, as it is without root
    with pytest.raises(Failure, match="can't be bound"):
        ports.free("127.0.0.1", port)
