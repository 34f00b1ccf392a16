"""Real Docker and podman, in a network namespace of their own."""

import gc
import json
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import Goal
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.engine import Engine
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._steps import service
from ansible_collections.bi100.fleet.plugins.module_utils._steps.node import Node
from ansible_collections.bi100.fleet.plugins.module_utils._steps.plan import survey
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog

from lab import containers, image, models, processes, system, trees
from lab.fleet import SHAPES

STAND_IN = "/srv/vllm/entrypoints/stand_in.py"
STAND_IN_VOLUME = f"{Path(__file__).with_name('stand_in_server.py')}:{STAND_IN}:ro"


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    if reason := containers.why_not() or system.lacking("ip"):
        pytest.skip(reason)
    # What must be downloaded, while there is still a way out.
    image.debian(), image.connection_collections(), models.tiny(SHAPES["cpu"])
    trees.vendor(tmp_path_factory.mktemp("tree"))
    with containers.private_network() as entered:
        yield entered


@pytest.fixture(scope="session")
def engines(network):
    """Gives an engine by its name, and starts it the first time."""
    stack = ExitStack()

    @cache
    def started(name):
        with network():
            return stack.enter_context(getattr(containers, name)())

    yield started
    with network():
        stack.close()


@pytest.fixture(params=["docker", "podman"])
def engine(request, engines):
    return engines(request.param)


@dataclass
class Host:
    """The node's code, in this process, on the container `server`."""

    engine: containers.Engine
    folder: Path
    settings: dict = field(default_factory=dict)
    port: int = 8000
    site = "/usr/local/corex-3.2.3/lib64/python3/dist-packages"

    def stand_in(self, *flags):
        return [image.PYTHON, STAND_IN, "--port", str(self.port), *flags]

    def create(self, command=("sleep", "600"), *options, tag=image.NAME, network="host"):
        options = [f"--network={network}", f"--volume={STAND_IN_VOLUME}", "--stop-timeout=0", *options]
        self.engine.run("run", "--detach", "--name=server", *options, tag, *command)

    def remove(self, *ids):
        words = ["rm", "--force", *(["--time=0", "--ignore"] if self.engine.name == "podman" else []), *ids]
        try:
            self.engine.run(*words)
        except RuntimeError:  # podman 4.3 fails to kill a container that is just ending
            self.engine.run(*words)

    def inspect(self, name="server", kind="container"):
        return json.loads(self.engine.run(kind, "inspect", name))[0]

    def restarts(self):
        """Through the node's code, since podman's own `inspect` can fail during a crash loop."""
        return Engine([self.settings["container_engine"]]).require("container", "server")["RestartCount"]

    def names(self):
        return sorted(self.engine.run("ps", "--all", "--format={{.Names}}").split())

    def images(self):
        return set(self.engine.run("images", "--quiet", "--no-trunc").split())

    def shell(self, script):
        return self.engine.run("exec", "--user=0", "server", "sh", "-c", script).strip()

    def variables(self, **more):
        return {f"bi100_{name}": value for name, value in {**self.settings, **more}.items()}

    def inventory(self, **more):
        host = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable, **self.variables(), **more}
        (self.folder / "hosts.json").write_text(json.dumps({"inference": {"hosts": {"node1": host}}}))
        return self.folder / "hosts.json"

    def node(self, target="inventory", **more):
        variables = specs.DEFAULTS | self.variables(**more)
        settings = {name.removeprefix("bi100_"): value for name, value in variables.items()}
        run = {"name": "node1", "run": "run", "locked": True, "selection": catalog.select(variables)}
        return Node(Settings(settings | run), Goal(target))

    def plan(self, **more):
        return survey(replace(self.node(**more), planning=True))

    def patch(self, **more):
        node = self.node(**more)
        return node.patcher.apply(node.selection())[0]

    def stop(self, **more):
        return service.stop(self.node(**more), check_mode=False)

    def start(self, **more):
        return service.start(self.node(**more), check_mode=False)

    def served(self):
        """The stand-in's environment, once it answers."""
        client = Client("127.0.0.1", self.port)
        processes.wait_until(client.healthy, "the stand-in")
        return client.json("/")


@pytest.fixture
def host(engine, network):
    with network(), system.scratch() as folder:
        settings = {
            "container": "server",
            "container_engine": str(engine.client(folder)),
            "container_cards": "none",
            "container_volumes": [STAND_IN_VOLUME],
            "state_dir": str(folder / "state"),
            "patches": ["triton_tiles"],  # one edit and one new file, with no check to run
            "stop_timeout": 2,
        }
        made = Host(engine, folder, settings, processes.free_port())
        yield made
        gc.collect()  # removes the snapshots, as the end of a module does
        if ids := engine.run("ps", "--all", "--quiet").split():
            made.remove(*ids)


@pytest.fixture
def bridge(host):
    host.engine.run("network", "create", "lab")
    yield "lab"
    host.remove("server")
    host.engine.run("network", "rm", *(["--force"] if host.engine.name == "podman" else []), "lab")
