"""The API key takes effect, and no server passes without it. The steps run in this process, on a stand-in server."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import UNREADABLE
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import Goal
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline
from ansible_collections.bi100.fleet.plugins.module_utils._image.place import OwnNode
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Answer, Invocation
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.manager import as_started
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Release
from ansible_collections.bi100.fleet.plugins.module_utils._steps import access, discovery, old_release, service, smoke
from ansible_collections.bi100.fleet.plugins.module_utils._steps.node import Node
from ansible_collections.bi100.fleet.plugins.module_utils._steps.plan import survey
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog

from lab import processes
from tests.support import toy

SERVER = (Path(__file__).parents[1] / "support/keyed_server.py").read_bytes()
KEY = "sk: 'a' #é"  # text that YAML must quote


@dataclass
class Site:
    folder: Path
    port: int
    reads: str = "0.6.3"

    def command(self, *flags):
        module = "sglang.launch_server" if self.reads == "sglang" else "vllm.entrypoints.stand_in"
        return [sys.executable, "-m", module, "--port", str(self.port), *flags]

    def env(self):
        return {"PYTHONPATH": str(self.folder), "READS": self.reads, "SITE": str(self.folder)}

    def node(self, target="inventory", job="rollout", **more):
        given = {"python": sys.executable, "env": self.env(), "patches": [], "service_command": self.command()}
        given |= {"state_dir": str(self.folder / "state"), "service_take_over": True, "stop_timeout": 1, **more}
        variables = specs.DEFAULTS | {f"bi100_{name}": value for name, value in given.items()}
        settings = {name.removeprefix("bi100_"): value for name, value in variables.items()}
        call = {"name": "node1", "run": "run", "locked": True, "job": job, "selection": catalog.select(variables)}
        return Node(Settings(settings | call), Goal(target))

    def plan(self, **more):
        return survey(replace(self.node(**more), planning=True))["plan"]

    def cycle(self, **more):
        """What a rollout does to a drained node. Returns the outcome of the check `api_key`."""
        Progress(self.node(**more)).lock(Locking({**UNREADABLE, "run": "run"}, "", True, {"rollout": "run", "time": 0}))
        if more.get("target", "inventory") == "inventory":
            old_release.ask_its_server(self.node(**more))
        service.stop(self.node(**more), False)
        service.start(self.node(**more), False)
        result = smoke.verify(self.node(**more), drained=True)
        Progress(self.node(**more)).note("smoke", passed={"baseline": result.get("baseline")})
        Progress(self.node(**more)).finish()
        return next(each["outcome"] for each in result["gate"] if each["name"] == "api_key")

    def by_hand(self, *flags, **env):
        subprocess.run(["setsid", "--fork", *self.command(*flags)], env=self.env() | env, stderr=subprocess.DEVNULL)
        processes.wait_until(Client("127.0.0.1", self.port).healthy, "the stand-in")

    def takes(self, *keys):
        return [key for key in keys if Client("127.0.0.1", self.port, [key]).request("/v1/models")[0] == 200]


@pytest.fixture
def site(tmp_path):
    servers = dict.fromkeys(("vllm/entrypoints/stand_in.py", "sglang/launch_server.py"), SERVER)
    toy.write(tmp_path, toy.release("1.0", {**servers, "vllm/__init__.py": b"", "sglang/__init__.py": b""}))
    yield Site(tmp_path, processes.free_port())
    procs.end(procs.family((), ("SITE", str(tmp_path))), 1)


@pytest.mark.parametrize("reads", ["0.6.3", "0.36", "sglang"])
@pytest.mark.parametrize("setting", [KEY, None])
def test_the_key_takes_effect_and_is_in_no_process_list(site, reads, setting):
    site.reads = reads
    assert site.cycle(api_key=setting, service_command=site.command("--api-key", "of-the-flag")) == "passed"
    key = setting or "of-the-flag"
    assert site.takes("", KEY, "of-the-flag") == [key]
    assert key not in " ".join(site.node().service.listener().command())


def test_sglang_keeps_the_settings_of_its_config_file_and_loses_the_key_there(site):
    site.reads, text = "sglang", b'\xef\xbb\xbf{"served-model-name": "llm",\r\n "api-key": "old"}'
    toy.write(site.folder, {"own.yaml": text})
    site.cycle(api_key=KEY, service_command=site.command("--config", str(site.folder / "own.yaml")))
    assert site.takes("", "old", KEY) == [KEY]
    assert Client("127.0.0.1", site.port, [KEY]).json("/v1/models")["data"] == [{"id": "llm"}]
    server = site.node().service.listener()
    assert as_started(server)["command"] == site.command("--config", str(site.folder / "own.yaml"))
    link = server.command()[-1]
    assert os.readlink(link).startswith("/proc/self/fd/")  # no file with the key outlives the server


def discovered(site):
    given = site.node().settings.changed({"salt": "", "blank": {}})
    own = [site.node().service.listener()]
    with mock.patch.object(discovery.list_servers, "servers", lambda: own):
        (server,) = discovery.discover(given)["servers"]
    assert not server["left_out"]
    return server["settings"]


@pytest.mark.parametrize("flags", [(), ("--api-key", "of-the-flag")])
def test_a_discovered_sglang_keeps_the_key_that_it_wants_and_not_the_variable_that_it_ignores(site, flags):
    site.reads = "sglang"
    site.by_hand(*flags, VLLM_API_KEY="ignored")
    found = discovered(site)
    assert found["service_command"] == site.command()
    assert "VLLM_API_KEY" not in found["service_env"]
    wanted = discovery.hidden({"api_key": "of-the-flag"}, [], "")["api_key"] if flags else None
    assert found.get("api_key") == wanted


def test_an_sglang_that_we_gave_a_key_is_discovered_with_it(site):
    site.reads = "sglang"
    site.cycle(api_key=KEY)
    found = discovered(site)
    assert found["service_command"] == site.command()
    assert found["api_key"] == discovery.hidden({"api_key": KEY}, [], "")["api_key"]


def test_a_key_that_sglang_would_take_for_a_flag_is_refused(site):
    site.reads = "sglang"
    with pytest.raises(Refusal, match="begins with `-`"):
        site.plan(api_key="-abc")


@pytest.mark.parametrize(("reads", "wanted"), [("0.6.3", "variable"), ("0.36", "flag"), ("sglang", "flag")])
def test_a_server_that_was_found_with_two_keys_comes_back_with_the_one_that_it_wanted(site, reads, wanted):
    site.reads = reads
    site.by_hand("--api-key", "flag", VLLM_API_KEY="variable")
    site.cycle(api_key="new")
    assert site.cycle(api_key="new", target="rollback") == "passed"
    assert site.takes("", "new", "flag", "variable") == [wanted]


def test_a_server_that_ignores_its_key_fails_the_gate_the_light_smoke_and_the_next_plan(site):
    site.reads = "nothing"
    with pytest.raises(Failure, match="api_key: An API key is set"):
        site.cycle(api_key=KEY)
    with pytest.raises(Failure, match="api_key: An API key is set"):
        smoke.verify(site.node(api_key=KEY), drained=False)
    with pytest.raises(Refusal, match="a restart wouldn't change that"):
        site.plan(api_key=KEY)


def test_a_key_that_only_the_old_server_knew_is_not_dropped_unless_that_is_allowed(site):
    toy.write(site.folder, {"own.yaml": "api-key: hidden"})
    site.by_hand("--config", str(site.folder / "own.yaml"))
    with pytest.raises(Refusal, match="the new one would have none"):
        site.plan()
    assert site.plan(allow_open=True)["restart"]


def test_a_key_is_not_dropped_while_the_server_is_down(site):
    site.cycle(api_key=KEY)
    service.stop(site.node(), False)
    with pytest.raises(Refusal, match="the new one would have none"):
        site.plan()
    with pytest.raises(Failure, match="api_key: The old server wanted"):
        site.cycle()
    assert site.cycle(allow_open=True) == "not_judged"
    assert not site.plan()["pending"]


def test_no_rollback_or_restart_returns_an_open_server_while_a_key_is_set(site):
    site.cycle()
    with pytest.raises(Refusal, match="answers without an API key"):
        site.plan(api_key=KEY, target="last_good", job="restart")
    with pytest.raises(Failure, match="api_key: An API key is set"):
        site.cycle(api_key=KEY, target="last_good")
    site.cycle(api_key=KEY)
    for key in (KEY, None):
        with pytest.raises(Refusal, match="answers without an API key"):
            site.plan(api_key=key, target="rollback")
    assert site.cycle(api_key=KEY, target="rollback", allow_open=True) == "not_judged"


@pytest.mark.parametrize(
    ("flags", "config", "refused"),
    [("--api-key one two", "", True), ("--api-key one new", "", False), ("", "old", True), ("", "new", False)],
)
def test_keys_that_newer_vllm_prefers_must_include_ours(site, flags, config, refused):
    toy.write(site.folder, {"own.yaml": f"api-key: {config}"})
    words = site.command(*flags.split(), "--config", str(site.folder / "own.yaml"))
    node = site.node(api_key="new", service_command=words)
    node.answer, node.invocation = Answer(own_keys=True), Invocation(node.declared.command, node.declared.context())
    if refused:
        with pytest.raises(Refusal, match="is none of them"):
            access.check(node, node.running(), healthy=False, restarts=True)
    else:
        access.check(node, node.running(), healthy=False, restarts=True)


@pytest.mark.parametrize(("module", "wanted"), [("sglang.launch_server", False), ("vllm.entrypoints.x", True)])
def test_the_variable_alone_gave_an_earlier_sglang_no_key(module, wanted):
    launch = Launch.load({"command": ["python3", "-m", module], "env": {"VLLM_API_KEY": "k"}})
    assert access.wanted_key(Release("0", launch)) == wanted


@pytest.mark.parametrize("wanted", [True, False, None])
def test_a_pod_learns_from_the_old_pods_answers_whether_that_wanted_a_key(wanted):
    node = OwnNode(Settings({"peers": {"old": Baseline(wants_key=wanted).dump()}}))
    assert access.wanted_key(node.releases.last_good) == bool(wanted)
