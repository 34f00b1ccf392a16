"""Each newer engine is rolled once, since a start is dear. The tests read what those runs left."""

import http.client
import json
import select
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.found import OF_A_SERVER
from ansible_collections.bi100.fleet.plugins.module_utils._steps import discovery, idle
from ansible_collections.bi100.fleet.plugins.module_utils._steps.node import Node
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

from lab import engines, haproxy, models, processes
from lab.fleet import Lab
from lab.load import load
from tests.support.balancers import settings, toy_server
from tests.support.fleet import configure
from tests.support.playbook import play

RELEASES = Path(__file__).with_name("releases")


def look(node):
    """Return what a client sees of the server."""
    return SimpleNamespace(text=node.complete("Once", max_tokens=12)["text"], pid=min(node.pids()))


def openapi(node):
    return json.loads(node.request("/openapi.json")[1])


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    """A good release on a node without a server, and then a bad one."""
    with engines.add_nodes(Lab(tmp_path_factory.mktemp("vllm")), 1, "vllm==0.36.0") as lab:
        node = lab["node1"]
        seen = SimpleNamespace()
        seen.good = play("site", lab.inventory, bi100_patch_dirs=[RELEASES / "vllm_good"]).passed()
        seen.after_good, seen.openapi = look(node), openapi(node)
        seen.log = (node.folder / "state/servers/node1/server.log").read_text()
        seen.bad = play("site", lab.inventory, bi100_patch_dirs=[RELEASES / "vllm_good", RELEASES / "vllm_bad"])
        seen.after_bad = look(node)
    return seen


def answered_when_idle(node):
    """Return whether a request that no balancer counts has its answer once the node is found idle."""
    body = {"model": "llm", "prompt": "Once", "max_tokens": 30, "ignore_eos": True}
    headers = {"Content-Type": "application/json", "Connection": "close"}
    drained = Node(settings(**node.vars))
    with closing(http.client.HTTPConnection("127.0.0.1", node.port)) as client:
        client.request("POST", "/v1/completions", json.dumps(body), headers)
        idle.wait(drained, 0, by_connections=True)
        return bool(select.select([client.sock], [], [], 0)[0])


def discover(node):
    """Return what discover.yml's module finds among the node's processes, with no settings to go by."""
    own = procs.family([procs.find(pid) for pid in node.pids()])
    blank = {name: specs.DEFAULTS[f"bi100_{name}"] for name in OF_A_SERVER}
    given = settings(bi100_state_dir=node.vars["bi100_state_dir"], salt="", blank=blank)
    with mock.patch.object(procs, "everyone", lambda: list(own)):
        return discovery.discover(given)["servers"]


@pytest.fixture(scope="session")
def sglang(tmp_path_factory):
    """A server that was started by hand gets router_live under load, then a bad release, and then new weights."""
    if reason := haproxy.why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("sglang")
    model = shutil.copytree(models.tiny(engines.SHAPE), folder / "model")
    with engines.add_nodes(Lab(folder / "lab"), 1, "sglang==1.0.1", str(model)) as lab:
        node = lab["node1"]
        node.vars["bi100_env"]["TRITON_INTERPRET"] = "1"
        configure(lab, bi100_patches=["router_live"])
        node.start()
        seen = SimpleNamespace(command=node.vars["bi100_service_command"], port=node.port, before=look(node))
        seen.answered_when_idle = answered_when_idle(node)
        seen.discovered = discover(node)

        with toy_server(folder) as other, haproxy.haproxy({"node1": node.port, "other": other}) as balancer:
            with load(balancer.port, clients=2, tokens=30, pause=0.5) as seen.tally:
                processes.wait_until(lambda: seen.tally.complete > 4, "the first answers")
                seen.good = play("site", lab.inventory, bi100_haproxy_socket=str(balancer.socket)).passed()
            seen.served_under_load = int(balancer.servers()["node1"]["stot"])
        seen.after_good, seen.openapi = look(node), openapi(node)
        seen.releases = json.loads((node.folder / "state/servers/node1/releases.json").read_text())

        seen.bad = play("site", lab.inventory, bi100_patches=[], bi100_patch_dirs=[RELEASES / "sglang_bad"])
        seen.after_bad = look(node)

        with (model / "model.safetensors").open("r+b") as weights:
            weights.seek(-4, 2)
            weights.write(bytes(4))
        seen.plan = play("plan", lab.inventory)
        play("audit", lab.inventory)
        seen.audit = json.loads((lab.folder / "reports/audit.json").read_text())
    return seen


@pytest.fixture(params=["vllm", "sglang"])
def rolled(request):
    """Either engine's runs. `rolled.openapi` is its live server's /openapi.json."""
    return request.getfixturevalue(request.param)
