"""The link through which SGLang gets its key. A small program that listens and reads --config stands in for SGLang."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._serving import sglang_key
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.process import Spawned
from ansible_collections.bi100.fleet.plugins.module_utils._serving.service import Service

STAND_IN = """
import json, socket, sys
server = socket.create_server(("127.0.0.1", 0))
link = sys.argv[sys.argv.index("--config") + 1]
print(json.dumps([server.getsockname()[1], link, open(link).read()]), flush=True)
sys.stdin.read()
"""


@contextmanager
def server():
    """Yield the stand-in's port and its link, once it has read the key."""
    program = Launch(command=[sys.executable, "-c", STAND_IN], key_python=sys.executable).program()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, env={**os.environ, "VLLM_API_KEY": "hush"}, **pipes) as process:
        port, link, config = json.loads(process.stdout.readline())
        try:
            assert config == "api-key: hush\n"
            yield port, Path(link)
        finally:
            Path(link).unlink(missing_ok=True)


def test_a_stop_removes_the_servers_link(tmp_path):
    with server() as (port, link):
        assert link.is_symlink()
        launch = Launch(port=port)
        assert Service(lambda _: Spawned(Machine(), launch, tmp_path), Store(tmp_path), launch, "127.0.0.1").stop(5)
        assert not link.is_symlink()


def test_no_other_file_that_a_command_names_is_removed(tmp_path):
    config = tmp_path / "own.yaml"
    config.touch()
    sglang_key.remove_link(os.getpid(), ["sglang", "serve", "--config", str(config)])
    assert config.exists()


def test_a_start_removes_old_links_but_not_that_of_a_server_which_may_be_starting():
    with server() as (_, old), server() as (_, recent):
        os.utime(old, (0, 0), follow_symlinks=False)
        with server():
            assert (old.is_symlink(), recent.is_symlink()) == (False, True)
