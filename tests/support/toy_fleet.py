"""Local nodes with the toy package and a stand-in server, for tests of what a rollout does around its servers."""

import json
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._base import procs

from lab import processes
from tests.support import toy
from tests.support.playbook import play

FILES = {**toy.FILES, "vllm/server.py": Path(__file__).with_name("toy_server.py").read_bytes()}
PATCH = "package: vllm\nedits: [{file: vllm/core.py, assigns: LIMIT, replace: LIMIT = 2}]\n"


class ToyFleet:
    """`hosts` are each node's variables, `common` those of the group `inference`, and `groups` its children."""

    def __init__(self, folder, names):
        self.folder, self.inventory, self.ports, self.hosts, self.groups = folder, folder / "hosts.json", {}, {}, {}
        self.common = {
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "bi100_python": sys.executable,
            "bi100_patches": [],
            "bi100_patch_dirs": [str(toy.write(folder / "patches", {"limit/patch.yml": PATCH}))],
        }
        for name in names:
            site = toy.write(folder / name / "site", toy.release("1.0", FILES))
            port = self.ports[name] = processes.free_port()
            self.hosts[name] = {
                "bi100_env": {"PYTHONPATH": str(site), "TOY_FLEET": str(folder)},
                "bi100_state_dir": str(folder / name / "state"),
                "bi100_service_dir": str(folder / name),
                "bi100_service_command": [sys.executable, "-S", "-m", "vllm.server", "--port", str(port)],
            }

    def play(self, playbook, *arguments, **variables):
        group = {"vars": self.common, "hosts": self.hosts, "children": self.groups}
        self.inventory.write_text(json.dumps({"inference": group}))
        return play(playbook, self.inventory, *arguments, **variables)

    def serves(self):
        """The release of each node, or None where nothing answers."""
        return {name: _release(port) for name, port in self.ports.items()}


def _release(port):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/release"
        ) as it:
            return it.read().decode()
    except OSError:
        return None


@contextmanager
def toy_fleet(folder, *names):
    try:
        yield ToyFleet(folder, names)
    finally:
        procs.end(procs.family((), ("TOY_FLEET", str(folder))), 1)
