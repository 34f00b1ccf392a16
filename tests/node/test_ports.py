"""A port on which a server has closed a connection, or has just died."""

import os
import socket
import subprocess
import sys

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ports

from lab import system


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


@pytest.mark.skipif(bool(system.lacking(root=True)), reason=str(system.lacking(root=True)))
def test_root_frees_it_without_waiting(port):
    assert len(list(ports.sockets(port))) == 1
    ports.free("127.0.0.1", port)
    assert list(ports.sockets(port)) == []


def test_others_wait_until_their_deadline(port, monkeypatch):
    monkeypatch.setattr(ports, "_TCP_REPAIR", -1)  # refused, as it is without root
    with pytest.raises(Failure, match="can't be bound"):
        ports.free("127.0.0.1", port)


LARGE_SERVER = """
import socket, sys, threading, time
server = socket.create_server(("127.0.0.1", 0))
memory = b"x" * (400 << 20)
for _ in range(int(sys.argv[1])):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
print(server.getsockname()[1], flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("threads", [0, 8, 16])
def test_a_killed_server_is_no_listener_while_the_kernel_frees_its_memory(threads):
    with subprocess.Popen([sys.executable, "-c", LARGE_SERVER, str(threads)], stdout=subprocess.PIPE) as server:
        number = int(server.stdout.readline())
        process = procs.find(server.pid)
        assert ports.listener("127.0.0.1", number) == process
        server.kill()
        while not process.ending():
            pass
        assert ports.listener("127.0.0.1", number) is None
        assert list(ports.sockets(number)) == []


def test_a_holder_that_stays_out_of_sight_is_refused(monkeypatch):
    monkeypatch.setattr(ports, "everyone", list)
    monkeypatch.setattr(ports, "_GRACE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(Refusal, match="that we can't see"):
        ports.listener("127.0.0.1", server.getsockname()[1])
