"""A stand-in for a cluster, behind a stand-in for `kubectl`, on a clock that only sleeping moves.

It has one Deployment. Its controller follows the arithmetic of Kubernetes' `pkg/controller/deployment/rolling.go`, and
each pod takes one card. The scenario `kubernetes` runs the real controller and scheduler.
"""

import json
import math
from dataclasses import dataclass, field, fields, replace
from itertools import count
from subprocess import CompletedProcess

import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import PROGRAM
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes.settings import ClusterSettings

from lab.cache import ROOT

_DEFAULTS = {
    name: value
    for path in ROOT.glob("roles/*/defaults/main.yml")
    for name, value in (yaml.safe_load(path.read_text()) or {}).items()
}
SETTINGS = replace(
    ClusterSettings(**{each.name: _DEFAULTS.get(f"bi100_{each.name}") for each in fields(ClusterSettings)}),
    kubernetes_deployment="llm",
    kubernetes_image="baked:1",
)
REVISION = "deployment.kubernetes.io/revision"
_NO_CARD = "0/1 nodes are available: 1 Insufficient iluvatar.com/gpu."


def clone(document):
    return json.loads(json.dumps(document))


def deployment(surge=0, unavailable=1, replicas=2, **container):
    server = {
        "name": "vllm",
        "image": "base:1",
        "command": ["python3", "-m", "vllm.entrypoints.openai.api_server", "--api-key", "s3cr3t-key"],
        "resources": {"limits": {"iluvatar.com/gpu": "4"}},
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}},
        **container,
    }
    pod = {"containers": [{"name": "proxy", "image": "envoy"}, {k: v for k, v in server.items() if v is not None}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "llm", "namespace": "ai", "uid": "d", "generation": 1},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "llm"}},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}},
            "progressDeadlineSeconds": 600,
            "template": {"metadata": {"labels": {"app": "llm"}}, "spec": pod},
        },
    }


def server(template):
    return template["spec"]["containers"][1]


def limits(spec):
    """Return maxSurge and maxUnavailable in pods."""
    rolling = spec["strategy"].get("rollingUpdate", {"maxSurge": 0, "maxUnavailable": "100%"})
    surge, unavailable = (
        rounded(float(value[:-1]) * spec["replicas"] / 100) if isinstance(value, str) else value
        for value, rounded in ((rolling["maxSurge"], math.ceil), (rolling["maxUnavailable"], math.floor))
    )
    return surge, min(unavailable if surge or unavailable else 1, spec["replicas"])


@dataclass(eq=False)
class ReplicaSet:
    name: str
    template: dict
    revision: int = 0
    replicas: int = 0
    min_ready: int = 0


@dataclass(eq=False)
class Pod:
    """An image's name says what it does: `base` isn't baked, `wrong` answers otherwise, and `crashing` never loads."""

    name: str
    owner: ReplicaSet
    placed: float | None = None
    ready_since: float | None = None
    gone_at: float | None = None
    crashed: bool = False
    silent: str = ""  # asked for its answers, it is `unreachable`, `busy` or `fragile`
    expected: dict = field(default_factory=dict)
    asked: int = 0

    @property
    def image(self):
        return server(self.owner.template)["image"]

    @property
    def baked(self):
        return not self.image.startswith("base")

    @property
    def answers(self):
        return {"answers": {"fixed": "wrong" if self.image.startswith("wrong") else "right"}}

    @property
    def disagrees(self):
        others = [each for kind in self.expected.values() for each in kind.values() if each]
        return any(each["answers"] != self.answers["answers"] for each in others)

    @property
    def ready(self):
        return self.ready_since is not None and not (self.crashed or self.disagrees)

    @property
    def proved(self):
        return self.ready and bool(self.expected.get("peers"))


class Cluster:
    """`step` is the fewest seconds that a sleep takes, so that a test of hours stays quick."""

    def __init__(self, document, spare=0, start=60, stop=30, step=10, quota=False):
        self.document, self.cards, self.quota = clone(document), document["spec"]["replicas"] + spare, quota
        self.start, self.stop, self.step = 0, stop, step
        self.now, self.sets, self.everyone, self.trial, self.patches = 0.0, [], [], None, 0
        self.before_call = self.after_tick = lambda: None
        self.outage = 0  # calls that will fail
        self.lose_answer = False  # of the next patch
        self.log = "ImportError with s3cr3t-key"
        self.padding = ""  # of each pod's answers
        self._names, self._denied = count(), False
        self.sleep(4 * step + document["spec"].get("minReadySeconds", 0))
        self.start = start

    @property
    def spec(self):
        return self.document["spec"]

    @property
    def annotations(self):
        return self.document["metadata"].setdefault("annotations", {})

    @property
    def pods(self):
        return [pod for pod in self.everyone if pod.gone_at is None]

    def edit(self, **values):
        """Change the server's container, as someone else would."""
        server(self.spec["template"]).update(clone(values))
        self.document["metadata"]["generation"] += 1

    def monotonic(self):
        return self.now

    time = monotonic

    def sleep(self, seconds):
        for _ in range(math.ceil(seconds / self.step)):
            self.now += self.step
            self._run_pods()
            self._control()
            self.after_tick()

    # The scheduler and the kubelet

    def _run_pods(self):
        for pod in self.pods:
            has_room = sum(each.placed is not None for each in self.everyone) < self.cards
            if pod.placed is None and has_room:
                pod.placed = self.now
            if pod.placed is None or pod.crashed or pod.ready_since is not None:
                continue
            container = server(pod.owner.template)
            if not pod.baked and PROGRAM in [*container.get("command", ()), *container.get("args", ())]:
                pod.crashed = True
            elif self.now - pod.placed >= self.start and (pod.baked or PROGRAM not in json.dumps(container)):
                pod.crashed = pod.image.startswith("crashing")
                pod.ready_since = None if pod.crashed else self.now
        # Last, so that a pod still shows as unschedulable for a moment after a card has come free.
        self.everyone = [pod for pod in self.everyone if pod.gone_at is None or pod.gone_at > self.now]

    # The controllers

    def _of(self, owner):
        return [pod for pod in self.pods if pod.owner is owner]

    def _available(self, owner):
        return sum(pod.ready and self.now - pod.ready_since >= owner.min_ready for pod in self._of(owner))

    def _newest(self):
        new = next((each for each in self.sets if each.template == self.spec["template"]), None)
        if not new:
            self.sets.append(new := ReplicaSet(f"set{next(self._names)}", clone(self.spec["template"])))
        new.revision = max(new.revision, 1 + max((each.revision for each in self.sets if each is not new), default=0))
        new.min_ready = self.spec.get("minReadySeconds", 0)
        self.annotations[REVISION] = str(new.revision)
        return new

    def _roll(self, new):
        wanted, (surge, unavailable) = self.spec["replicas"], limits(self.spec)
        total, olds = sum(each.replicas for each in self.sets), [each for each in self.sets if each is not new]
        size = min(wanted, new.replicas + max(0, wanted + surge - total))
        if size != new.replicas:
            new.replicas = size
            return
        removable = total - (wanted - unavailable) - (new.replicas - self._available(new))
        if removable <= 0:
            return
        for old in olds:
            unhealthy = min(removable, old.replicas - self._available(old))
            old.replicas -= unhealthy
            removable -= unhealthy
        excess = max(0, sum(map(self._available, self.sets)) - (wanted - unavailable))
        for old in olds:
            ended = min(excess, old.replicas)
            old.replicas -= ended
            excess -= ended

    def _fill(self, owner):
        pods = sorted(self._of(owner), key=lambda pod: (pod.placed is not None, pod.ready))
        for pod in pods[: max(0, len(pods) - owner.replicas)]:
            pod.gone_at = self.now + (0 if pod.placed is None else self.stop)
        for _ in range(owner.replicas - len(pods)):
            if self.quota and len(self.everyone) >= self.cards:
                self._denied = True
            else:
                self.everyone.append(Pod(f"llm-{next(self._names)}", owner))

    def _control(self):
        new, self._denied = self._newest(), False
        for _ in range(3):
            self._roll(new)
            for owner in self.sets:
                self._fill(owner)
        denial = {"type": "ReplicaFailure", "reason": "FailedCreate", "message": "forbidden: exceeded quota: cards"}
        self.document["status"] = {
            "observedGeneration": self.document["metadata"]["generation"],
            "readyReplicas": sum(pod.ready for pod in self.pods),
            "availableReplicas": sum(map(self._available, self.sets)),
            "conditions": [denial] if self._denied else [],
        }

    # The API server, through kubectl

    def run(self, command, stdin, **_):
        """Stands in for `programs.run`."""
        self.before_call()
        verb, *words = command[1:]
        try:
            if self.outage:
                self.outage -= 1
                raise ConnectionError("Unable to connect to the server")
            answer = getattr(self, f"_{verb}")(words, stdin)
        except ConnectionError as error:
            return CompletedProcess(command, 1, b"", str(error).encode())
        return CompletedProcess(command, 0, (answer if isinstance(answer, str) else json.dumps(answer)).encode(), b"")

    def _auth(self, words, stdin):
        return "yes"

    _delete = _auth

    def _logs(self, words, stdin):
        return self.log

    def _create(self, words, stdin):
        self.trial = json.loads(stdin)
        return {"metadata": {"name": "trial"}}

    def _shown(self, document, words):
        hidden = () if "--show-managed-fields" in words else ("managedFields",)
        return {**document, "metadata": {k: v for k, v in document["metadata"].items() if k not in hidden}}

    def _get(self, words, stdin):
        if words[0] == "deployment":
            return self._shown(self.document, words) if words[1] == self.document["metadata"]["name"] else ""
        if words[0] == "pod":
            return self._trial_item()
        return {"items": [*map(self._set_item, self.sets), *map(self._pod_item, self.everyone)]}

    def _trial_item(self):
        ended = {"exitCode": 0, "reason": "Completed"}
        if self.trial["spec"]["containers"][0]["image"].startswith("base"):
            ended = {"exitCode": 128, "reason": "StartError", "message": f"stat {PROGRAM}: no such file or directory"}
        status = {"phase": "Running", "containerStatuses": [{"name": "vllm", "state": {"terminated": ended}}]}
        return {"metadata": {"name": "trial"}, "spec": self.trial["spec"], "status": status}

    def _set_item(self, each):
        metadata = {"name": each.name, "uid": each.name, "ownerReferences": [{"uid": "d", "controller": True}]}
        metadata["annotations"] = {REVISION: str(each.revision)}
        return {"metadata": metadata, "spec": {"template": each.template}}

    def _pod_item(self, pod):
        metadata = {"name": pod.name, "ownerReferences": [{"uid": pod.owner.name, "controller": True}]}
        spec = {"containers": [{"name": "vllm", "image": pod.image}]}
        if pod.gone_at is not None:
            metadata["deletionTimestamp"] = "soon"
        if pod.placed is None:
            unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": _NO_CARD}
            return {"metadata": metadata, "spec": spec, "status": {"conditions": [unplaced]}}
        state = (
            {"terminated": {"exitCode": 1, "reason": "Error", "message": self.log}} if pod.crashed else {"running": {}}
        )
        status = {
            "conditions": [{"type": "Ready", "status": str(pod.ready)}],
            "containerStatuses": [{"name": "vllm", "state": state}],
        }
        return {"metadata": metadata, "spec": {**spec, "nodeName": "node"}, "status": status}

    def _patch(self, words, stdin):
        patched = clone(self.document)
        for operation in json.loads(stdin):
            *way, key = (part.replace("~1", "/") for part in operation["path"].split("/")[1:])
            holder = patched
            for part in way:
                holder = holder[part]
            if operation["op"] == "add":
                holder[key] = operation["value"]
            elif holder[key] != operation["value"]:
                raise ConnectionError("The request is invalid: the server rejected our request")
        if not patched["spec"].get("minReadySeconds"):
            patched["spec"].pop("minReadySeconds", None)
        if patched["spec"]["progressDeadlineSeconds"] <= patched["spec"].get("minReadySeconds", 0):
            raise ConnectionError("spec.progressDeadlineSeconds: must be greater than minReadySeconds")
        patched["metadata"]["generation"] += patched != self.document
        if "--dry-run=server" not in words:
            self.document, self.patches = patched, self.patches + 1
            if self.lose_answer:
                self.lose_answer = False
                raise ConnectionError("http2: client connection lost")
        return self._shown(patched, words)

    # The program bi100 in a pod

    def _exec(self, words, stdin):
        pod = next((each for each in self.everyone if each.name == words[0]), None)
        program, verb = words[words.index("--") + 1], words[-1]
        if not pod or pod.crashed or (program == PROGRAM and not pod.baked):
            raise ConnectionError("unable to upgrade connection: container not found")
        if verb == "answers":
            return self._answers(pod)
        if verb == "expect" and not pod.expected:
            pod.expected = json.loads(stdin)
        if pod.ready_since is None:
            return {"state": "waiting", "reason": "The server is loading.", "message": "The server is loading."}
        if not pod.disagrees:
            return {"state": "passed", "reason": "It passed.", "message": "It passed."}
        check = {"name": "baseline", "outcome": "failed", "reason": "Run once with -e bi100_accept_answers=true."}
        return {"state": "failed", "reason": "Run once with -e BI100_ACCEPT_ANSWERS=true.", "gate": [check]}

    def _answers(self, pod):
        pod.asked += 1
        if pod.silent == "unreachable":
            raise ConnectionError("error dialing backend")
        if pod.silent == "fragile":
            pod.crashed = True
        if pod.silent:
            return {"reason": f"The old server is {pod.silent}."}
        return {**pod.answers, "padding": self.padding}
