"""A lab run's report of format 1, and made-up fleets of any size grown from it."""

import copy
import random
from dataclasses import replace
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Step
from ansible_collections.bi100.fleet.plugins.module_utils._gate import evidence, judging
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report, stored
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import cycle, policy
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.results import StepResult, Timing, reported_name
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, NodePlan, RolloutOptions

LOG = "The server exited while starting. The end of its log:\nINFO Loading model weights\nRuntimeError: out of memory"
WEDGED = "Card 2 is wedged: no result within the 30 s to run. The node stays out of service until it is rebooted."
BARRED = "triton_release: error (while serving: OutOfResources: shared memory)"
GATE = [entry.check.__name__ for entry in judging.CHECKS]
ORIGIN = {
    "by": {"user": "deploy", "controller": "control-1"},
    "inventory": {"sources": ["fleet"], "commit": "", "dirty": False},
    "command": {
        "directory": "/srv/fleet",
        "playbooks": ["bi100.fleet.site"],
        "options": ["-i", "fleet"],
        "job_options": [],
        "limit": "",
        "dropped": [],
    },
}


FORMAT_1 = Path(__file__).with_name("report_format_1.json")


def kept():
    return stored.read(FORMAT_1)


def gated():
    """That report, with what later ones may also have."""
    found = kept()
    first, second = found["nodes"].values()
    chat = {"name": "chat", "outcome": "passed", "reason": "It answered."}
    first["gate"] = [chat, {"name": "speed", "outcome": "not_judged", "reason": "There is no baseline."}]
    second["gate"] = [chat, {"name": "speed", "outcome": "failed", "reason": "It is 5 times slower."}]
    second["rollback_gate"] = [{"name": "speed", "outcome": "passed", "reason": "As before."}]
    rank = {"rank": 0, "path": "fallback", "kernel": "blocks", "reason": "past the limit", "calls": {"blocks": 8}}
    second["decode"] = {"path": "fallback", "kernel": "blocks", "reason": "past the limit", "ranks": [rank]}
    second["smoke"]["timers"] = {"prefill": {"count": 3, "total_ms": 1500}}
    return found


def with_gaps():
    """That report, whose gates left each kind of gap."""

    def unjudged(name, gap, reason):
        return {"name": name, "outcome": "not_judged", "gap": gap, "reason": reason}

    found = kept()
    first, second = found["nodes"].values()
    second["gate"] = [unjudged("api_key", "not_configured", "No API key is set.")]
    first["gate"] = [
        *second["gate"],
        unjudged("canary", "usual", "It is the canary."),
        *(unjudged(name, "unusual", "Nothing gave answers to compare with.") for name in ("baseline", "survey")),
    ]
    return found


def host(name, node, **fields):
    """The host that a report shows as `node`."""
    shown = {key: value for key, value in node.items() if key not in ("outcome", "message", "code", "wave")}
    plan = node.get("plan", {})
    return HostRun(
        name, survey=NodePlan(plan.get("pending", False), reasons=plan.get("reasons", ())), report=shown, **fields
    )


class Made:
    """One made-up node, which goes through the same states as in a run, with the results of a lab node."""

    def __init__(self, name, like, now, chance):
        self.host, self.like, self.now, self.chance = HostRun(name), copy.deepcopy(like), now, chance
        self.like["prefill"]["ranks"] = [{**like["prefill"]["ranks"][0], "rank": rank} for rank in range(4)]
        self.like["smoke"]["first_token_s"] = chance.uniform(0.6, 1.1)
        found = {key: self.like[key] for key in ("installs", "plan", "patches")}
        self.old = like["plan"]["previous_generation"]
        before = {"first_token_s": chance.uniform(1.4, 1.8)}
        self.take("plan_info", 2, **found, generation=self.old, before=before, lock=None, shares=[name], serving=True)
        self.take("progress lock", 1)

    def take(self, step, seconds, target="inventory", **result):
        started, self.now = self.now, self.now + seconds * self.chance.uniform(0.8, 1.2)
        timing = Timing(reported_name(Step(step)), target, started, self.now)
        self.host = cycle.advance(self.host, StepResult.of(Step(step), result, timing))
        if result.get("failed"):
            self.host = replace(self.host, remedy=cycle.remedy(self.host))

    def cycle(self, target="inventory", fails="", **failure):
        """From the drain to the end, or to the step that `fails`."""
        gate = [{"name": name, "outcome": "passed", "reason": "It answered."} for name in GATE]
        steps = {
            "progress drain": (1, {"balancer_before": None}),
            "idle": (30, {}),
            "service stopped": (10, {}),
            "patches": (3, {"generation": self.like["generation"] if target == "inventory" else self.old}),
            "probe": (60, {"checks": self.like["checks"]}),
            "service started": (200, {}),
            "gate": (20, {"prefill": self.like["prefill"], "smoke": self.like["smoke"], "gate": gate}),
            "progress returned": (4, {}),
            "progress done": (1, {}),
        }
        for step, (seconds, result) in steps.items():
            if step == fails:
                return self.take(step, seconds, target, failed=True, **failure)
            self.take(step, seconds, target, **result)
        return None


def _go_wrong(stranded, undone, mixed, slow, *others):
    """One wave with each way of going wrong."""
    stranded.cycle(fails="service started", msg=LOG)
    stranded.cycle("last_good", fails="probe", msg=WEDGED, code="wedged_card")
    undone.cycle(fails="gate", msg=LOG)
    undone.cycle("last_good")
    prefill = mixed.like["prefill"]
    prefill["ranks"][2].update(
        path="fallback", kernel="safe", reason=BARRED, calls={"safe": 19}, cached_calls={"safe": 15}
    )
    prefill.update(evidence.summary([evidence.Evidence.load(rank) for rank in prefill["ranks"]]).dump())
    slow.like["smoke"]["first_token_s"] = 2.4
    for node in others[:12]:
        node.cycle(fails="progress drain", code="unreachable", msg="Can't be reached: no route to host")
    for node in (mixed, slow, *others[12:]):
        node.cycle()


def fleet(size, failures=False, name="gpu-{:03}"):
    """The arguments of `report.of_hosts`. With `failures`, the last wave but one goes wrong, and the last never starts.

    Every fifth node is like the lab's node on which Triton is wrong.
    """
    chance, run = random.Random(0), kept()
    likes = {name.format(at): run["nodes"]["node1" if at % 5 else "node2"] for at in range(1, size + 1)}
    nodes = {name: Made(name, like, run["started"], chance) for name, like in likes.items()}
    waves = policy.schedule([replace(node.host, options=RolloutOptions(["1", "20%"])) for node in nodes.values()]).waves
    for wave in waves[: -1 if failures else None]:
        now = max(node.now for node in nodes.values())
        for name in wave:
            nodes[name].now = now
        if failures and wave == waves[-2]:
            _go_wrong(*(nodes[name] for name in wave))
        else:
            for name in wave:
                nodes[name].cycle()
    halted = Error(ErrorCode.FAILED, f"{waves[-2][4]} failed.") if failures else None  # the first to do so
    return run["run"], run["started"], [node.host for node in nodes.values()], waves, halted


def large(size, failures=False, **options):
    found = report.of_hosts(*fleet(size, failures, **options), origin=ORIGIN)
    ends = (step["finished"] for node in found["nodes"].values() for step in node.get("steps", ()))
    return {**found, "finished": max(ends)}
