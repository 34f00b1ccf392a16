"""Servers that we didn't start, or started for another host. The server is a stand-in that binds, and then waits."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._serving import command, list_servers
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import MARKER, Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.commands import Commands
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.process import Spawned
from ansible_collections.bi100.fleet.plugins.module_utils._serving.service import Service

VLLM = "vllm.entrypoints.openai.api_server"
STAND_IN = """
import socket, sys
server = socket.socket()
server.bind(("127.0.0.1", int(sys.argv[3])))
sys.argv[4:] and server.listen()
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def stand_in(*flags, **env):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, pipe = [sys.executable, "-c", STAND_IN, VLLM, "--port", str(port), *flags], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, env={**os.environ, **env}) as process:
        process.stdout.readline()
        yield process, port


def service(folder, port, kind=Spawned, **launch):
    return Service(lambda each: kind(Machine(), each, folder), Store(folder), Launch(port=port, **launch), "127.0.0.1")


def test_a_server_that_is_still_loading_is_seen_and_stopped_only_when_told(tmp_path):
    with stand_in() as (process, port):
        ours = service(tmp_path, port)
        running = ours.observe("0", 0)
        assert (running.process.pid, running.loading, running.ours) == (process.pid, True, False)
        assert service(tmp_path, port + 1).observe("0", 0).process is None
        with pytest.raises(Refusal, match=r"(?s)about to be taken.*bi100_service_take_over"):
            ours.check_may_stop(running, take_over=False)
        assert ours.stop(5)
        assert process.poll() is not None


@pytest.mark.parametrize("kind", [Spawned, Commands])
def test_another_hosts_server_is_never_taken_over(tmp_path, kind):
    with stand_in("--listen", **{MARKER: str(tmp_path)}) as (_, port):
        ours = service(tmp_path / "ours", port, kind)
        with pytest.raises(Refusal, match="a port of its own"):
            ours.check_may_stop(ours.observe("0", 0), take_over=True)
        assert ours.endpoint() == service(tmp_path, port).endpoint() != service(tmp_path, port + 1).endpoint()


@pytest.mark.parametrize(
    ("process", "port", "serves"),
    [
        (f"python3 -m {VLLM} --model m", 8000, True),
        (f"python3 -m {VLLM} --model m --port=8001", 8000, False),
        ("python3 /bin/vllm serve m --config other.yaml", 8000, False),
        ("python3 /bin/vllm serve m --config ours.yaml", 8123, True),
        ("python3 -m sglang.launch_server --port 30000", 30000, True),
        ("python3 train.py --model m", 8000, False),
        (f"grep {VLLM}", 8000, False),
    ],
)
def test_which_loading_process_is_to_take_a_port(process, port, serves):
    assert command.will_serve(process.split(), port, ["vllm", "serve", "m", "--config", "ours.yaml"]) is serves


def test_a_program_that_cannot_be_run_is_refused(tmp_path):
    (tmp_path / "start.sh").touch()
    ours = service(tmp_path, 1, command=["./start.sh"], dir=str(tmp_path))
    with pytest.raises(Refusal, match=r"begins with \./start\.sh"):
        ours.check_program(Machine(), sys.executable)
    (tmp_path / "start.sh").chmod(0o755)
    ours.check_program(Machine(), sys.executable)


WAITS = "import sys\nprint(flush=True)\nsys.stdin.read()\n"


@pytest.mark.parametrize(
    ("arguments", "is_engine"),
    [
        ("-m vllm.site_server", True),
        ("vllm/entrypoints/site_server.py", True),
        ("embeds.py", True),
        ("vllm/proxy.py", False),
        ("-m vllm_exporter", False),
        ("vllm_exporter.py --upstream http://vllm:8000 --job sglang", False),
        ("vllm_exporter.py -m vllm.site_server", False),
    ],
)
def test_an_engine_is_known_by_the_code_that_it_runs_and_not_by_a_word(tmp_path, arguments, is_engine):
    (tmp_path / "vllm/entrypoints").mkdir(parents=True)
    (tmp_path / "vllm/__init__.py").touch()
    for name in ("vllm/site_server.py", "vllm/entrypoints/site_server.py", "vllm/proxy.py", "vllm_exporter.py"):
        (tmp_path / name).write_text(WAITS)
    (tmp_path / "embeds.py").write_text("import vllm\n" + WAITS)
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments.split()], cwd=tmp_path, stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        assert list_servers.is_engine(procs.find(process.pid)) == is_engine
