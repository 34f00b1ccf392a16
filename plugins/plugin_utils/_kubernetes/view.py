"""A Deployment and its pods at one moment, and what is wrong with them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._base import logs
from ...module_utils._base.errors import Refusal
from .._rollout.state import Json
from .kubectl import Kubectl

_REVISION = "deployment.kubernetes.io/revision"
_SETTLE_SECONDS = 60
_HOPELESS = (
    *("CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
)
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_NO_ROOM = ("Insufficient ", "exceeded quota")  # in the words of the scheduler, and of a ResourceQuota
_OPERATORS = {"In": "{key} in ({})", "NotIn": "{key} notin ({})", "Exists": "{key}", "DoesNotExist": "!{key}"}


@dataclass(frozen=True)
class Pod:
    name: str
    current: bool = True  # it has the Deployment's present template
    node: str = ""
    running: bool = False  # its server's container
    ready: bool = False
    leaving: bool = False
    ended: bool = False  # evicted, or turned away by its node. Its ReplicaSet makes another
    trouble: str = ""  # waiting won't mend this
    logged_by: str = ""  # the container whose log says more about the trouble
    blocked: str = ""  # why it has no node
    preempting: bool = False  # the scheduler is making room for it
    image: str = ""  # this and the next are its server's
    restarts: int = 0

    @property
    def starting(self) -> bool:
        """It has a place, or is about to, and may yet become ready."""
        return bool(self.node or self.preempting) and not (self.ready or self.trouble)


def _condition(item: Json, kind: str) -> Json:
    return next((each for each in item.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def _said(state: Json) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))


def _trouble(status: Json, server: bool) -> str:
    """A container beside the server may restart once, as long as it doesn't loop."""
    waiting = status["state"].get("waiting", {})
    ended = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
    if ended and ended.get("reason") not in _NEVER_RAN:  # its message may be the end of its log
        ended = {**ended, "message": logs.shareable(ended.get("message", ""))}
    if ended and (server or waiting.get("reason") in _HOPELESS):
        return f"The container {status['name']} ended with status {ended['exitCode']} ({_said(ended)})"
    if waiting.get("reason") in _HOPELESS:
        return f"The container {status['name']} can't start ({_said(waiting)})"
    return f"The container {status['name']} has restarted" if server and status.get("restartCount") else ""


def pod_of(item: Json, container: str, current: bool = True) -> Pod:
    status = item.get("status", {})
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    troubles = [(text, each["name"]) for each in statuses if (text := _trouble(each, each["name"] == container))]
    ended, scheduled = status.get("phase") in ("Failed", "Succeeded"), _condition(item, "PodScheduled")
    if ended and _said(status):
        troubles.insert(0, (f"Its node ended the pod ({_said(status)})", ""))
    trouble, logged_by = troubles[0] if troubles else ("", "")
    return Pod(
        item["metadata"]["name"],
        current,
        node=item["spec"].get("nodeName", ""),
        running=any(each["name"] == container and "running" in each["state"] for each in statuses),
        ready=_condition(item, "Ready").get("status") == "True",
        leaving="deletionTimestamp" in item["metadata"],
        ended=ended,
        trouble=trouble,
        logged_by=logged_by,
        blocked=_said(scheduled) if scheduled.get("status") == "False" else "",
        preempting=bool(status.get("nominatedNodeName")),
        image=next((each["image"] for each in item["spec"].get("containers", ()) if each["name"] == container), ""),
        restarts=sum(each.get("restartCount", 0) for each in statuses if each["name"] == container),
    )


@dataclass(frozen=True)
class View:
    deployment: Json
    everyone: tuple[Pod, ...] = ()
    history: tuple[Json, ...] = ()  # the templates of its ReplicaSets, the newest first

    @classmethod
    def of(cls, deployment: Json, items: Sequence[Json], container: str) -> View:
        """`items` are the ReplicaSets and pods that match its selector, which may also match another's."""

        def owner(item: Json) -> str:
            return next((of["uid"] for of in item["metadata"].get("ownerReferences", ()) if of.get("controller")), "")

        def revision(item: Json) -> int:
            return int(item["metadata"].get("annotations", {}).get(_REVISION, 0))

        ours = [each for each in items if owner(each) == deployment["metadata"]["uid"]]
        current = {each["metadata"]["uid"]: revision(each) == revision(deployment) for each in ours}
        pods = (pod_of(each, container, current[owner(each)]) for each in items if owner(each) in current)
        history = (each["spec"]["template"] for each in sorted(ours, key=revision, reverse=True))
        return cls(deployment, tuple(pods), tuple(history))

    @property
    def spec(self) -> Json:
        return dict(self.deployment["spec"])

    @property
    def observed(self) -> bool:
        """Until the controller has seen the last change, `current` means the template before it."""
        return bool(self.count("observedGeneration") >= self.deployment["metadata"]["generation"])

    def count(self, name: str) -> int:
        return int(self.deployment.get("status", {}).get(name, 0))

    @property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.everyone if not (pod.leaving or pod.ended)]

    @property
    def mixed(self) -> bool:
        return not all(pod.current for pod in self.pods)

    @property
    def moving(self) -> bool:
        """Whether something is under way that may end an old pod, and so make room."""
        stopping = any(pod.leaving and not pod.ended for pod in self.everyone)
        starting = any(pod.current and pod.starting for pod in self.pods)
        within_min_ready_seconds = self.count("readyReplicas") > self.count("availableReplicas")
        return stopping or starting or within_min_ready_seconds

    @property
    def blocked(self) -> str:
        """Why a new pod can't be made or placed, once nothing else is moving."""
        if self.moving:
            return ""
        refused = _said(_condition(self.deployment, "ReplicaFailure"))
        return next((pod.blocked for pod in self.pods if pod.current and pod.blocked), refused)

    @property
    def full(self) -> bool:
        """Whether it is blocked for want of cards or other resources."""
        return any(words in self.blocked for words in _NO_ROOM)


def selector(spec: Json) -> str:
    labels, expressions = spec["selector"].get("matchLabels", {}), spec["selector"].get("matchExpressions", ())
    terms = [_OPERATORS[each["operator"]].format(",".join(each.get("values", ())), **each) for each in expressions]
    return ",".join([*(f"{key}={value}" for key, value in labels.items()), *terms])


def look(kubectl: Kubectl, name: str, container: str) -> View:
    deployment = kubectl.deployment(name)
    items = kubectl.json("get", "replicasets,pods", f"--selector={selector(deployment['spec'])}")["items"]
    return View.of(deployment, items, container)


def settled(kubectl: Kubectl, name: str, container: str) -> View:
    """Look once the controller has seen the last change. Until then old pods can't be told from new ones."""
    give_up = time.monotonic() + _SETTLE_SECONDS
    while not (view := look(kubectl, name, container)).observed:
        if time.monotonic() > give_up:
            raise Refusal(f"Kubernetes hasn't taken up the Deployment's last change in {_SETTLE_SECONDS} s.")
        time.sleep(1)
    return view
