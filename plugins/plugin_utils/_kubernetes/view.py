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
# The reasons for a container's waiting that more time won't fix.
_HOPELESS = (
    *("CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
)
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_NO_ROOM = ("Insufficient ", "exceeded quota")  # in the words of the scheduler, and of a ResourceQuota
_OPERATORS = {"In": "{key} in ({})", "NotIn": "{key} notin ({})", "Exists": "{key}", "DoesNotExist": "!{key}"}


@dataclass(frozen=True)
class Pod:
    """What a rollout needs to know of one pod."""

    name: str
    current: bool = True  # it has the Deployment's present template
    node: str = ""
    running: bool = False  # the server's container is running
    ready: bool = False
    leaving: bool = False  # it is being deleted
    ended: bool = False  # it was evicted, or rejected by its node; its ReplicaSet makes another
    trouble: str = ""  # a problem that waiting won't fix
    logged_by: str = ""  # the container whose log says more about the trouble
    blocked: str = ""  # why it has no node
    preempting: bool = False  # the scheduler is making room for it
    image: str = ""  # of the server's container
    restarts: int = 0  # of the server's container
    created: str = ""  # in a form that sorts by time

    @property
    def starting(self) -> bool:
        """Whether the pod has a node or is about to get one, and may yet become ready."""
        return bool(self.node or self.preempting) and not (self.ready or self.trouble)


def _condition(item: Json, kind: str) -> Json:
    """Return an object's condition of this kind, or an empty one."""
    return next(
        (condition for condition in item.get("status", {}).get("conditions") or () if condition["type"] == kind), {}
    )


def _reason_and_message(state: Json) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))


def _trouble(status: Json, is_server: bool) -> str:
    """Return a container's problem if waiting won't fix it, and otherwise "".

    Any exit or restart of the server is a problem. Another container may restart, as long as it isn't in a crash loop.
    """
    waiting = status["state"].get("waiting", {})
    ended = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
    # The message of a container that ran may be the end of its log, so remove clients' text from it.
    if ended and ended.get("reason") not in _NEVER_RAN:
        ended = {**ended, "message": logs.shareable(ended.get("message", ""))}
    if ended and (is_server or waiting.get("reason") in _HOPELESS):
        return f"The container {status['name']} ended with status {ended['exitCode']} ({_reason_and_message(ended)})"
    if waiting.get("reason") in _HOPELESS:
        return f"The container {status['name']} can't start ({_reason_and_message(waiting)})"
    if is_server and status.get("restartCount"):
        return f"The container {status['name']} has restarted"
    return ""


def _first_trouble(status: Json, statuses: Sequence[Json], server: str, ended: bool) -> tuple[str, str]:
    """Return a pod's first trouble, and the container whose log says more. Either may be empty."""
    if ended and _reason_and_message(status):
        return f"Its node ended the pod ({_reason_and_message(status)})", ""
    for container in statuses:
        if trouble := _trouble(container, is_server=container["name"] == server):
            return trouble, container["name"]
    return "", ""


def pod_of(item: Json, container: str, current: bool = True) -> Pod:
    """Return the `Pod` for a pod as kubectl prints it. `container` names its server's container."""
    status = item.get("status", {})
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    server_statuses = [entry for entry in statuses if entry["name"] == container]
    images = (entry["image"] for entry in item["spec"].get("containers", ()) if entry["name"] == container)
    ended = status.get("phase") in ("Failed", "Succeeded")
    scheduled = _condition(item, "PodScheduled")
    trouble, logged_by = _first_trouble(status, statuses, container, ended)
    return Pod(
        item["metadata"]["name"],
        current,
        node=item["spec"].get("nodeName", ""),
        running=any("running" in server["state"] for server in server_statuses),
        ready=_condition(item, "Ready").get("status") == "True",
        leaving="deletionTimestamp" in item["metadata"],
        ended=ended,
        trouble=trouble,
        logged_by=logged_by,
        blocked=_reason_and_message(scheduled) if scheduled.get("status") == "False" else "",
        preempting=bool(status.get("nominatedNodeName")),
        image=next(images, ""),
        restarts=sum(server.get("restartCount", 0) for server in server_statuses),
        created=item["metadata"].get("creationTimestamp", ""),
    )


@dataclass(frozen=True)
class View:
    """A Deployment and its pods, as they were read at one moment."""

    deployment: Json
    everyone: tuple[Pod, ...] = ()  # all of its pods, including those that are stopping or have ended
    history: tuple[Json, ...] = ()  # the templates of its ReplicaSets, the newest first

    @classmethod
    def of(cls, deployment: Json, items: Sequence[Json], container: str) -> View:
        """Return the view of a Deployment.

        `items` are the ReplicaSets and pods that match its selector. Those of another Deployment may match too, so they
        are filtered by their owner.
        """

        def owner(item: Json) -> str:
            references = item["metadata"].get("ownerReferences", ())
            return next((reference["uid"] for reference in references if reference.get("controller")), "")

        def revision(item: Json) -> int:
            return int(item["metadata"].get("annotations", {}).get(_REVISION, 0))

        replica_sets = [item for item in items if owner(item) == deployment["metadata"]["uid"]]
        is_current = {item["metadata"]["uid"]: revision(item) == revision(deployment) for item in replica_sets}
        pods = (pod_of(item, container, is_current[owner(item)]) for item in items if owner(item) in is_current)
        history = (item["spec"]["template"] for item in sorted(replica_sets, key=revision, reverse=True))
        return cls(deployment, tuple(pods), tuple(history))

    @property
    def spec(self) -> Json:
        return dict(self.deployment["spec"])

    @property
    def observed(self) -> bool:
        """Whether the controller has seen the last change. Until it has, `Pod.current` refers to the old template."""
        return bool(self.count("observedGeneration") >= self.deployment["metadata"]["generation"])

    def count(self, name: str) -> int:
        """Return a number from the Deployment's status."""
        return int(self.deployment.get("status", {}).get(name, 0))

    @property
    def pods(self) -> list[Pod]:
        """The pods that are neither stopping nor ended."""
        return [pod for pod in self.everyone if not (pod.leaving or pod.ended)]

    @property
    def mixed(self) -> bool:
        """Whether a pod of another template than the present one is left."""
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
        """Why a new pod can't be created or scheduled. It is "" while `moving`, since room may yet come free."""
        if self.moving:
            return ""
        refused = _reason_and_message(_condition(self.deployment, "ReplicaFailure"))
        return next((pod.blocked for pod in self.pods if pod.current and pod.blocked), refused)

    @property
    def full(self) -> bool:
        """Whether it is blocked for want of cards or other resources."""
        return any(words in self.blocked for words in _NO_ROOM)


def selector(spec: Json) -> str:
    """Return the Deployment's selector as kubectl's `--selector` takes it."""
    terms = [f"{key}={value}" for key, value in spec["selector"].get("matchLabels", {}).items()]
    for expression in spec["selector"].get("matchExpressions", ()):
        values = ",".join(expression.get("values", ()))
        terms.append(_OPERATORS[expression["operator"]].format(values, key=expression["key"]))
    return ",".join(terms)


def read_view(kubectl: Kubectl, name: str, container: str) -> View:
    """Read the Deployment, its ReplicaSets and its pods from the cluster."""
    deployment = kubectl.deployment(name)
    items = kubectl.json("get", "replicasets,pods", f"--selector={selector(deployment['spec'])}")["items"]
    return View.of(deployment, items, container)


def settled_view(kubectl: Kubectl, name: str, container: str) -> View:
    """Read the view once the controller has seen the last change. Until then old pods can't be told from new ones."""
    give_up = time.monotonic() + _SETTLE_SECONDS
    while not (view := read_view(kubectl, name, container)).observed:
        if time.monotonic() > give_up:
            raise Refusal(f"Kubernetes hasn't taken up the Deployment's last change in {_SETTLE_SECONDS} s.")
        time.sleep(1)
    return view
