"""A fleet on which our real playbooks, actions and modules run in this process, many times a second.

The installs, the state folders and the report folder are real. Ansible, the processes, the balancer and the requests of
the gate are stand-ins. After every remote call, and before every write, the fleet checks what must always hold.
"""

import functools
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.utils.display import Display
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.haproxy import HAProxy
from ansible_collections.bi100.fleet.plugins.module_utils._base import disk
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import Goal
from ansible_collections.bi100.fleet.plugins.module_utils._gate.judging import Finding, When
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Failed, Passed
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.samples import Sample
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.work import TimedRequest
from ansible_collections.bi100.fleet.plugins.module_utils._places import imports
from ansible_collections.bi100.fleet.plugins.module_utils._serving import list_servers
from ansible_collections.bi100.fleet.plugins.module_utils._steps import entry, idle, measuring, old_release, smoke
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions import inventory, live, origin, task_files
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import settings
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting.page import document
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import holder
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.ledger import Ledger

from tests.support import interpreter, made_up_turns, toy
from tests.support.playbook import ROOT
from tests.support.simulated_haproxy import SimulatedHAProxy
from tests.support.simulated_machine import SimulatedMachine

FOUND = "1"  # the toy's LIMIT before any patch
# The ways in which a release can be bad on a node.
WONT_START, WRONG, FAILS_PROMPTS = "wont_start", "wrong", "fails_prompts"
DIES_AT_WORK, FAILS_AT_WORK, SLOW = "dies_at_work", "fails_at_work", "slow"  # which only a workload shows


class Killed(BaseException):
    """The controller dies, and takes the remote call with it."""


@functools.lru_cache(256)
def _validated(given):
    return ArgumentSpecValidator(settings._SPEC).validate(json.loads(given))


class RememberingValidator:
    """Every task checks the same hundred settings, which would take a quarter of a simulated run."""

    def __init__(self, spec):
        pass

    def validate(self, given):
        return _validated(json.dumps(given))


@dataclass
class Run:
    passed: bool
    report: dict | None  # None where it was killed

    @property
    def outcomes(self):
        return {name: node["outcome"] for name, node in self.report["nodes"].items()}

    @property
    def said(self):
        return " ".join([self.report["halted"], *(node["message"] for node in self.report["nodes"].values())])


class SimulatedFleet:
    """`installs` has a string for each install, with a letter for each server on it. `balancer` is haproxy or hooks."""

    def __init__(self, folder, monkeypatch, installs=("a", "b", "c"), balancer="haproxy", serving=True):
        self.folder, self.reports, self.monkeypatch = folder, folder / "reports", monkeypatch
        self.ports = {name: 8000 + number for number, name in enumerate("".join(installs))}
        self.hosts = {name: self._host(name, install) for install in installs for name in install}
        self.common = {"bi100_report_dir": str(self.reports), "bi100_waves": [1]}
        self.machine = SimulatedMachine(self._tick, lambda server: self._fault(server) == WONT_START)
        self.balancer = SimulatedHAProxy(self.ports, self.machine.at)
        self.common |= self._hooks() if balancer == "hooks" else {"bi100_haproxy_socket": "simulated"}
        self.faults = {}  # by port and release
        self.rejected = set()  # the ports and releases whose last full gate failed
        self.approved = set()  # the processes that were found, or have passed a gate
        self.stuck, self.switched_off = set(), set()  # the hosts whose drain fails; those that can't be reached
        self.measured = []  # the release and the process of each turn of a comparison
        self.calls, self.said, self.runs = [], [], 0
        self.ticks_left = self.floor = self.on_call = self.on_wait = None
        self._install()
        for host in self.hosts.values() if serving else ():
            self.machine.start(host["bi100_service_command"], host["bi100_env"])
            self.approved = set(self.machine.servers)

    def _host(self, name, install):
        site = toy.write(self.folder / install / "site", toy.release("1.0", toy.FILES))
        return {
            "ansible_host": "127.0.0.1",
            "bi100_python": sys.executable,
            "bi100_patches": [],
            "bi100_env": {"PYTHONPATH": str(site)},
            "bi100_state_dir": str(self.folder / install / "state"),
            "bi100_service_command": ["python", "-m", "vllm.server", "--port", str(self.ports[name])],
            "bi100_service_take_over": True,
        }

    def _hooks(self):
        toy.write(self.folder, {"drain.yml": "- simulated.maint:\n", "return.yml": "- simulated.ready:\n"})
        return {f"bi100_{name}_tasks": str(self.folder / f"{name}.yml") for name in ("drain", "return")}

    def want(self, release, names=None):
        """Edit the inventory. A release is a number, which a patch gives LIMIT, and perhaps letters for TOY_MOOD."""
        limit = release.rstrip("abcdefghijklmnopqrstuvwxyz")
        patch = {"package": "vllm", "edits": [toy.set_limit(limit)]}
        folder = toy.write(self.folder / f"patches-{limit}", {"limit/patch.yml": json.dumps(patch)})
        mood = {"TOY_MOOD": release.removeprefix(limit)} if release != limit else {}
        for name in names or self.hosts:
            self.hosts[name] |= {"bi100_patch_dirs": [str(folder)], "bi100_service_env": mood}

    def spoil(self, name, release, fault):
        self.faults[self.ports[name], release] = fault

    def rename(self, old, new):
        for by_name in (self.hosts, self.ports, self.balancer.states, self.balancer.weights):
            by_name[new] = by_name.pop(old)

    def move(self, name, port):
        """Give a host another port, in the inventory and in the balancer."""
        self.ports[name] = port
        self.hosts[name]["bi100_service_command"][-1] = str(port)

    def crash(self, name):
        server = self.machine.at(self.ports[name])
        if server:
            del self.machine.servers[server.process.pid]
            self.serving_before = self.with_traffic()

    def lose_reports(self):
        shutil.rmtree(self.reports, ignore_errors=True)

    def serves(self):
        """The release that each node runs, or None."""
        return {name: self.machine.at(port) and self.machine.at(port).release for name, port in self.ports.items()}

    def pids(self):
        return {name: self.machine.at(port) and self.machine.at(port).process.pid for name, port in self.ports.items()}

    def progress(self, name):
        """The node's record of its rollout."""
        return Store(Path(self.hosts[name]["bi100_state_dir"], "servers", name)).load("rollout")

    def kept_releases(self, name):
        """The node's good releases, and the rollout that `rollback.yml` would undo."""
        stored = Store(Path(self.hosts[name]["bi100_state_dir"], "servers", name)).load("releases")
        return {key: stored[key] for key in ("zero", "good", "undo", "undo_of") if key in stored}

    def with_traffic(self):
        return {
            name for name, port in self.ports.items() if self.balancer.states[name] == "ready" and self.machine.at(port)
        }

    def play(self, playbook, limit="", kill_after=None, by=Killed, check=False, **extra):
        """`kill_after` counts remote calls, writes, starts and stops. `limit` has a letter for each host.

        With an error as `by`, only that one step fails.
        """
        self.trouble, self.was_hit = by, False
        self.runs += 1
        temporary = self.folder / f"controller-{self.runs}"
        temporary.mkdir()
        outer = constants.DEFAULT_LOCAL_TMP, self.ticks_left, self.floor
        constants.DEFAULT_LOCAL_TMP, self.ticks_left = str(temporary), kill_after
        least = int(extra.get("bi100_min_serving") or self.common.get("bi100_min_serving") or 0)
        self.floor, self.serving_before = least, self.with_traffic()
        hosts = {name: {**self.common, **own} for name, own in self.hosts.items()}
        path = ROOT / f"playbooks/{playbook}.yml" if isinstance(playbook, str) else playbook
        try:
            passed = interpreter.Interpreter(self, hosts, list(limit), extra, check).playbook(path)
        except Killed:
            return Run(False, None)
        finally:
            constants.DEFAULT_LOCAL_TMP, self.ticks_left, self.floor = outer
            self.check()
        latest = self.reports / ("audit.json" if playbook == "audit" else "latest.json")
        return Run(passed, json.loads(latest.read_text()) if latest.exists() else {})

    def check(self):
        """What must hold at every moment."""
        for server in self.machine.servers.values():
            assert server.loaded == server.code, f"the files of port {server.port} changed under its server"
        serving = self.with_traffic()
        for name in serving:
            server = self.machine.at(self.ports[name])
            assert server.process.pid in self.approved, f"{name} has traffic, and {server.release} hasn't passed there"
        if self.floor is not None:
            lost, self.serving_before = self.serving_before - serving, serving
            # A node that has just failed must leave, whatever the floor.
            sound = [name for name in lost if not self._is_failing(name)]
            assert not sound or len(serving) >= self.floor, f"{sound} left, with only {serving} serving"

    def _is_failing(self, name):
        server = self.machine.at(self.ports[name])
        return bool(server and self._fault(server))

    def _fault(self, server):
        return self.faults.get((server.port, server.release))

    def _tick(self):
        self.check()
        if self.ticks_left is not None:
            self.ticks_left -= 1
            if self.ticks_left < 0:
                self.was_hit = True
                self.ticks_left = self.ticks_left if self.trouble is Killed else None
                raise self.trouble

    # The interpreter calls these three.

    def reachable(self, host):
        return host not in self.switched_off

    def remote_call(self, module, host, run):
        self._tick()
        self.calls.append((module, host))
        if self.on_call:
            self.on_call(module, host)
        if host in self.switched_off:
            raise AnsibleConnectionFailure("the connection was lost")
        return run()

    def site_task(self, action, host):
        self._tick()
        state = action.removeprefix("simulated.")
        if state in ("maint", "ready"):
            self.balancer.states[host] = state
        return {}

    def _examine(self, node, process, drained, result):
        """The gate's requests. The site's prompts are among them only where the real gate would send them."""
        server = self.machine.servers[process.pid]
        full, key = smoke.occasion(node, drained) is When.UPGRADE, (server.port, server.release)
        failed = self._fault(server) == WRONG or (full and self._fault(server) == FAILS_PROMPTS)
        if full:
            self.rejected = self.rejected | {key} if failed else self.rejected - {key}
        is_on_trial = node.traits.compares and node.target is Goal.INVENTORY
        if drained and (failed or key in self.rejected or is_on_trial):
            self.approved.discard(process.pid)
        elif drained:
            self.approved.add(process.pid)
        return [Finding("chat", Failed("It answered wrongly.") if failed else Passed("It answered."))]

    def _measure(self, node, work):
        self._tick()
        server = self.machine.at(self.ports[node.call.name])
        assert node.call.name not in self.with_traffic()
        self.measured.append((server.release, server.process.pid))
        if self._fault(server) == DIES_AT_WORK:
            del self.machine.servers[server.process.pid]
            raise Failure("The server stopped answering at line 1.", died=True)
        requests = [TimedRequest(**request) for request in work.requests[:20]]
        if self._fault(server) == FAILS_AT_WORK:
            return made_up_turns.turn([Sample(request.name, "its stream broke off") for request in requests])
        slowness = 1.2 if self._fault(server) == SLOW else 1
        return made_up_turns.turn([made_up_turns.sample(request, slowness, slowness / 22) for request in requests])

    def _wait_until_idle(self, node, *_):
        if self.on_wait:
            self.on_wait()
        if node.call.name in self.stuck:
            raise Failure("1 requests are still open.")
        return 0

    def _install(self):
        patch, save = self.monkeypatch.setattr, disk.save

        def save_on_a_tick(*arguments):
            self._tick()
            save(*arguments)

        def ask_haproxy(_, command):
            if command.startswith("set"):
                self._tick()
            return self.balancer.answer(command)

        self.machine.install(self.monkeypatch)
        patch(disk, "save", save_on_a_tick)
        patch(os, "fsync", lambda _: None)
        patch(HAProxy, "_exchange", ask_haproxy)
        patch(smoke, "_examine", self._examine)
        patch(measuring, "measure", self._measure)
        patch(list_servers, "engine_of", lambda command: "vllm")
        patch(imports, "_path_through_proc", lambda process, path: Path(path))
        patch(idle, "announce", lambda node: None)
        patch(idle, "wait", self._wait_until_idle)
        patch(old_release, "ask_its_server", lambda node: "The old server is a stand-in.")
        patch(settings, "ArgumentSpecValidator", RememberingValidator)
        patch(entry, "AnsibleModule", interpreter.Module)
        patch(holder, "has_ended", lambda lock: lock.run != Ledger().run)
        patch(inventory, "groups_that_set", lambda *_: [])
        patch(live, "watch", lambda action: None)
        patch(origin, "of_this_run", lambda *_: {})
        patch(task_files, "check", lambda *_: None)
        patch(document, "render", lambda report: "")
        patch(document, "filled", lambda *_, **__: "")
        for method in ("display", "warning"):
            patch(Display(), method, lambda text, **_: self.said.append(text))
