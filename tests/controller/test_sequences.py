"""Random rollouts, limits, failures, kills and rollbacks, against a model of what each node should serve.

The node's records and the controller's decisions are the real ones. Files and servers are stand-ins, a string each, and
this file takes the place of the playbooks. tests/rolling/test_sequences.py plays one such sequence through those.
"""

import json
from dataclasses import replace
from types import SimpleNamespace

from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Stamp
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Release, Releases
from ansible_collections.bi100.fleet.plugins.module_utils._steps import look
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import policy, undo
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import HostRun, Survey, Wishes

from tests.support.rollout_model import FOUND, Model, commands

NAMES = ("a", "b", "c")


class Killed(Exception):
    pass


class Memory(Store):
    """A state folder that needs no disk."""

    def __init__(self, folder):
        super().__init__(folder)
        self.documents = {}

    def load(self, name):
        return json.loads(self.documents.get(name, "{}"))

    def save(self, name, document):
        self.documents[name] = json.dumps(document)


class Node(Progress):
    """It is its own `node`. A release is only a generation."""

    def __init__(self, folder):
        self.node, self.store, self.locks = self, Memory(folder), Memory(folder)
        self.files = self.serves = FOUND
        self.launch, self.target = SimpleNamespace(managed=False), "inventory"

    releases = property(lambda self: Releases.read(self.store))
    release = property(
        lambda self: None if self.target == "inventory" else self.releases.target(self.target, "previous")
    )

    def as_release(self, launch, smoke):
        return Release(self.files, None)

    @property
    def as_found(self):
        return Releases(self.as_release(None, {}), [self.as_release(None, {})])

    def cycle(self, wanted, bad):
        """Gives each step's name and result."""
        self.note("drain")
        yield "progress drain", {"balancer_before": self.draining({})}
        self.note("stop", passed=None)
        self.serves = None
        yield "service stopped", {}
        self.files = self.serves = wanted
        yield "service started", {}
        self.note("smoke", passed=None if bad else {})
        yield "smoke", {"failed": bad}
        yield "progress returned", {}
        self.finish()
        yield "progress done", {}


def plan(nodes, command, run):
    pasts = {name: look.past(nodes[name]) for name in command.limit}
    spared = () if command.wants else undo.choose(pasts).spared
    for name, past in pasts.items():
        node, wanted = nodes[name], FOUND
        node.call = SimpleNamespace(run=run, job="")
        node.target = "inventory" if command.wants else "last_good" if name in spared else "rollback"
        if past.touched or name not in spared:
            wanted = command.wants[name] if command.wants else node.release.generation
        survey = Survey(bool(node.step()) or wanted != node.serves, resumed=bool(node.step()), wanted=wanted)
        yield HostRun(name, wishes=Wishes(["1"]), past=past, survey=survey, shown={"generation": node.files})


def roll(node, host, command):
    for number, (step, result) in enumerate(node.cycle(host.survey.wanted, host.name == command.fails), 1):
        host = host.after(step, node.target, result, {})
        if (host.name, number) == (command.killed, command.after):
            raise Killed
        if host.error:
            break
    if host.error and policy.remedy(host) == "roll_back":
        node.target, host = "last_good", replace(host, remedy=policy.remedy(host))
        for step, result in node.cycle(node.release.generation, bad=False):
            host = host.after(step, node.target, result, {})
    return host


def play(nodes, command, number):
    run = f"run{number}"
    hosts = {host.name: host for host in plan(nodes, command, run)}
    schedule = policy.schedule([*hosts.values()])
    for name, host in hosts.items():
        holder = {"run": run, "user": "", "controller": "", "pid": 0}
        stamp = vars(Stamp(schedule.rollout or run, number, host.survey.wanted))
        asked = {"holder": holder, "stale": nodes[name].holder().get("run"), "pending": host.survey.pending}
        nodes[name].lock(Locking(**asked, stamp=stamp))
        hosts[name] = host.after("progress lock", "", {}, {})
    for (name,) in schedule.waves:
        hosts[name] = roll(nodes[name], hosts[name], command)
        if hosts[name].error:
            return False
    return all(policy.outcome(host, False)[0] != "not_reached" for host in hosts.values())


def test_each_node_serves_what_the_operator_means(tmp_path, monkeypatch):
    monkeypatch.setattr(look, "Progress", lambda node: node)
    for seed in range(120):
        model, nodes, story = Model(NAMES), {name: Node(tmp_path) for name in NAMES}, []
        for number, command in enumerate(commands(seed, model, 10)):
            story.append(command)
            try:
                passed = play(nodes, command, number)
            except (Killed, Refusal):
                passed = False
            serves = {name: node.serves for name, node in nodes.items() if not node.step()}
            assert (passed, serves) == (model.run(command), model.serves()), "\n".join(map(str, [seed, *story]))
