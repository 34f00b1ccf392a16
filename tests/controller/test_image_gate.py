"""An image's program takes its server through the whole gate. It runs in this process, on a stand-in server."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._gate.profile import Profile
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline
from ansible_collections.bi100.fleet.plugins.module_utils._image import (
    configuration,
    expectation,
    gate,
    instance,
    place,
)
from ansible_collections.bi100.fleet.plugins.module_utils._image.standing import GateRecord
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import program

from lab import processes
from tests.support import toy

SERVER = (Path(__file__).parents[1] / "support/keyed_server.py").read_bytes()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The container's server, which answers `a` to every prompt. The image's folders are in `tmp_path`."""
    toy.write(tmp_path / "site", toy.release("1.0", {"vllm/__init__.py": b"", "vllm/entrypoints/stand_in.py": SERVER}))
    port, env = processes.free_port(), {"PYTHONPATH": str(tmp_path / "site"), "READS": "nothing"}
    with subprocess.Popen([sys.executable, "-m", "vllm.entrypoints.stand_in", "--port", str(port)], env=env) as child:
        try:
            processes.wait_until(lambda: processes.accepts(port), "the stand-in")
            monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
            monkeypatch.setattr(place, "STATE", str(tmp_path / "state"))
            monkeypatch.setattr(place, "RUNTIME", str(tmp_path / "runtime"))
            monkeypatch.setattr(instance, "store", lambda: Store(tmp_path / "run"))
            monkeypatch.setattr(instance, "server", lambda: procs.find(child.pid))
            yield instance.server()
        finally:
            child.kill()


@pytest.mark.parametrize(("wanted", "state"), [("a", "passed"), ("b", "failed")])
def test_the_sites_own_prompts_decide_which_the_light_smoke_never_asks(server, monkeypatch, wanted, state):
    prompts = [{"request": {"prompt": "Which letter?"}, "contains": wanted}]
    baked = {**specs.DEFAULTS, "bi100_python": sys.executable, "bi100_gate_prompts": prompts}
    monkeypatch.setattr(configuration, "_carried", lambda: program.carried(baked))
    gate.hold(instance.store(), server)
    record = GateRecord.read(instance.store())
    outcomes = {each["name"]: each["outcome"] for each in record.result.get("gate", ())}
    assert (record.state, outcomes.get("site_prompts")) == (state, state), record.reason


@pytest.mark.parametrize(("accept", "state"), [([], "failed"), (["routes"], "failed"), (["model_names"], "passed")])
def test_a_pod_keeps_the_old_pods_model_name_unless_the_rollout_accepts_its_loss(server, monkeypatch, accept, state):
    baked = {**specs.DEFAULTS, "bi100_python": sys.executable}
    monkeypatch.setattr(configuration, "_carried", lambda: program.carried(baked))
    old_pod = {**Baseline(profile=Profile(models=["llm"])).dump(), "accept": accept}
    expectation.hand_over(instance.store(), io.BytesIO(json.dumps({"peers": {"old": old_pod}}).encode()))
    gate.hold(instance.store(), server)
    record = GateRecord.read(instance.store())
    assert (record.state, "lacks llm" in record.reason) == (state, state == "failed"), record.reason


def test_a_misspelt_name_in_the_environment_fails_the_gate(server, monkeypatch):
    baked = {**specs.DEFAULTS, "bi100_python": sys.executable}
    monkeypatch.setattr(configuration, "_carried", lambda: program.carried(baked))
    monkeypatch.setenv("BI100_ACCEPT", "routes,metrix")
    gate.hold(instance.store(), server)
    assert "BI100_ACCEPT has the unknown name `metrix`" in GateRecord.read(instance.store()).reason
