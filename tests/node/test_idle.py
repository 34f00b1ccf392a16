"""The wait for a drained server's requests. The server is a stand-in whose gauges miss its requests."""

import http.client
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._serving import connections, ports, stillness
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._steps import idle

SERVER = Path(__file__).parents[1] / "support/toy_server.py"


@pytest.fixture
def port(tmp_path):
    with closing(socket.socket()) as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, SERVER, "--port", str(port)], cwd=tmp_path) as server:
        while server.poll() is None and not ports.listener("127.0.0.1", port):
            time.sleep(0.05)
        yield port
        server.kill()


def wait(port, timeout, policy="halt", by_connections=True, drained=True):
    launch, address = SimpleNamespace(port=port), "127.0.0.1"
    service = SimpleNamespace(
        last_client=lambda: Client(address, port),
        listener=lambda: ports.listener(address, port),
        last_launch=lambda: launch,
    )
    settings = Settings({"drain_timeout": timeout, "drain_policy": policy})
    return idle.wait(SimpleNamespace(present=service, settings=settings), 0, by_connections, drained)


def test_a_request_that_the_gauges_miss_is_waited_for(port, tmp_path):
    (tmp_path / "hold").touch()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        client.request("GET", "/hold")
        with pytest.raises(Failure, match="1 requests are still open"):
            wait(port, 0.5)
        assert wait(port, 0, "cut") == 1
        (tmp_path / "hold").unlink()
        assert client.getresponse().status == 200
    assert wait(port, 60) == 0


def test_a_hung_engines_count_holds_only_while_a_client_is_there(port, tmp_path):
    (tmp_path / "stuck").touch()
    with socket.create_connection(("127.0.0.1", port)), pytest.raises(Failure, match="1 requests are still open"):
        wait(port, 0.3, by_connections=False)
    assert wait(port, 60) == 0


@contextmanager
def asking(port, *request):
    """A client that sends the request again and again on one connection. The server knows nothing of drains."""
    stop = threading.Event()

    def keep_asking():
        while not stop.wait(0.1):
            client.request(*request)
            client.getresponse().read()

    with closing(http.client.HTTPConnection("127.0.0.1", port)) as client, ThreadPoolExecutor() as pool:
        client.connect()
        asked = pool.submit(keep_asking)
        try:
            yield
        finally:
            stop.set()
        asked.result()


def test_a_monitor_that_keeps_its_connection_holds_nothing_up(port, monkeypatch):
    monkeypatch.setattr(stillness, "_MONITOR_SECONDS", 0.5)
    with asking(port, "GET", "/health"):
        assert wait(port, 60) == 0


def test_a_pooled_client_holds_a_drain_up_between_its_requests(port):
    completion = json.dumps({"prompt": "Hello", "stream": True, "max_tokens": 1})
    with asking(port, "POST", "/v1/completions", completion):
        with pytest.raises(Failure, match=r"1 requests are still open.*end_connections"):
            wait(port, 2)
        assert wait(port, 60, drained=False) == 0


def test_a_neighbour_on_another_address_holds_nothing_up(port):
    with socket.create_server(("127.0.0.2", port)), socket.create_connection(("127.0.0.2", port)):
        assert wait(port, 0) == 0


def test_a_connection_is_open_until_its_client_has_the_whole_answer():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        address, port = listener.getsockname()
        with listener.accept()[0] as answering:
            answering.setblocking(False)
            answering.send(bytes(64 << 20))  # as much as fits, which is more than the client's side holds
        assert list(connections.open_to(ports.listener(address, port), [port])) == [client.getsockname()]
