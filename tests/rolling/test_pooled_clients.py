"""OpenAI's client, through a real HAProxy in TCP mode, on a real uvicorn that is started as in a baked image."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import PROGRAM, STARTUP, STARTUP_LINES
from ansible_collections.bi100.fleet.plugins.module_utils._serving import connections
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.specs import DEFAULTS
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import program

from lab import haproxy, processes
from lab.load import load
from tests.support.balancers import toy_server
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(bool(haproxy.why_not()), reason="needs HAProxy")
SERVER = Path(__file__).parents[1] / "support/uvicorn_server.py"


def command(folder, port):
    """Lays the program out in `folder`, which stands for an image's site folder."""
    (folder / "bi100").write_bytes(program.build(DEFAULTS))
    (folder / STARTUP).write_bytes(STARTUP_LINES.replace(PROGRAM.encode(), b"bi100"))
    start = f"import runpy, site; site.addsitedir('{folder}'); runpy.run_path('{SERVER}', run_name='__main__')"
    return [sys.executable, "-c", start, "--port", str(port)]


@pytest.fixture
def server(tmp_path):
    port = processes.free_port()
    with subprocess.Popen(command(tmp_path, port), cwd=tmp_path) as child:
        try:
            processes.wait_until(lambda: processes.accepts(port), "uvicorn")
            yield SimpleNamespace(port=port, process=procs.find(child.pid))
        finally:
            child.kill()


def test_connections_are_kept_until_a_drain_and_then_end_with_no_request_lost(server):
    with load(server.port, 4, pause=0, stream=False, limit=10**6) as tally:
        processes.wait_until(lambda: tally.complete > 50, "answers")
        assert tally.connections <= 4
        assert connections.ask_to_end(server.process)
        processes.wait_until(lambda: tally.connections > 50 or tally.errors, "new connections")
    assert tally.errors == []


def test_a_stream_that_began_before_a_drain_is_the_last_on_its_connection(server, tmp_path):
    (tmp_path / "hold").touch()
    with load(server.port, 1, pause=0, limit=2) as tally:
        processes.wait_until((tmp_path / "held").exists, "the stream")
        connections.ask_to_end(server.process)
        (tmp_path / "hold").unlink()
        processes.wait_until(lambda: tally.complete == 2 or tally.errors, "a second stream")
    assert (tally.errors, tally.connections) == ([], 2)


def test_a_drain_in_tcp_mode_ends_though_clients_keep_their_connections(server, tmp_path):
    with (
        toy_fleet(tmp_path, "a") as fleet,
        toy_server(tmp_path) as other,
        haproxy.haproxy({"a": server.port, "b": other}, mode="tcp") as balancer,
    ):
        balancer.ask("set server inference/b weight 0")
        fleet.hosts["a"] |= {"bi100_service_port": server.port, "bi100_haproxy_socket": str(balancer.socket)}
        playbook = tmp_path / "drain.yml"
        playbook.write_text(
            "- hosts: inference\n  gather_facts: false\n"
            "  tasks: [{ansible.builtin.import_role: {name: bi100.fleet.balancer, tasks_from: drain}}]\n"
        )
        with load(balancer.port, 4, stream=False) as tally:
            processes.wait_until(lambda: tally.connections == 4, "each client's connection")
            balancer.ask("set server inference/b weight 1")
            fleet.play(playbook, bi100_drain_timeout=30).passed()
            procs.end([server.process], 0)
            before = tally.complete
            processes.wait_until(lambda: tally.complete > before + 8, "answers from the other server")
    assert tally.errors == []
