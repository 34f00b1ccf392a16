"""The wait for a drained server's requests. The server is a stand-in whose gauges miss its requests."""

import http.client
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ports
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


def wait(port, timeout, policy="halt", by_connections=True):
    launch, address = SimpleNamespace(port=port), "127.0.0.1"
    service = SimpleNamespace(
        last_client=lambda: Client(address, port),
        listener=lambda: ports.listener(address, port),
        last_launch=lambda: launch,
    )
    settings = Settings({"drain_timeout": timeout, "drain_policy": policy})
    return idle.wait(SimpleNamespace(present=service, settings=settings), 0, by_connections)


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


def test_a_monitor_that_keeps_its_connection_holds_nothing_up(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as monitor, ThreadPoolExecutor() as pool:
        monitor.connect()
        waiting = pool.submit(wait, port, 30)
        while not waiting.done():
            monitor.request("GET", "/health")
            monitor.getresponse().read()
            time.sleep(0.1)
        assert waiting.result() == 0
