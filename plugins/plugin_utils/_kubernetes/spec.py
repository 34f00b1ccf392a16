"""Work out the spec that a Deployment should have. Nothing here touches a cluster, or modifies its arguments."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._base import redact
from ...module_utils._base.errors import Refusal
from ...module_utils._base.names import PROGRAM, RUNTIME
from .._rollout.state import Json
from . import strategy
from .settings import ClusterSettings

VOLUME = "bi100-runtime"
PACING = ("strategy", "minReadySeconds", "progressDeadlineSeconds")  # the fields that set a rollout's pace
# The probes and the hook that we set, each with the command of `bi100` that it runs.
HANDLERS = {"startupProbe": "ready", "readinessProbe": "ready", "preStop": "idle"}
_SERVE = [PROGRAM, "serve", "--"]
_SERVE_ENTRYPOINT = [PROGRAM, "serve", "--entrypoint", "--"]
_PERIOD = 5  # seconds between two start-up probes
_PROBE_TIMEOUT = 30
_STARTS_A_COMMAND = re.compile(r"(\S*/)?(python[\d.]*|vllm|(ba|da|z)?sh)")


def containers(spec: Json) -> list[Json]:
    return list(spec["template"]["spec"]["containers"])


def server(spec: Json, name: str | None) -> Json:
    """Return the container of that name. Without a name, it is the only container, or the only one that names vLLM."""
    candidates = containers(spec)
    if name:
        matches = [container for container in candidates if container["name"] == name]
    elif len(candidates) > 1:
        matches = [container for container in candidates if _names_vllm(container)]
    else:
        matches = candidates
    if len(matches) != 1:
        problem = f"has no container {name}" if name else "has several containers"
        names = ", ".join(container["name"] for container in candidates)
        raise Refusal(f"The Deployment {problem}. Set bi100_kubernetes_container to one of: {names}.")
    return matches[0]


def _names_vllm(container: Json) -> bool:
    return "vllm" in " ".join([container["name"], *words(container)])


def words(container: Json) -> list[str]:
    """Return the container's `command` and `args` as one list."""
    return [str(word) for part in ("command", "args") for word in container.get(part) or ()]


def secrets(container: Json) -> list[str]:
    """Return the secrets in the container's environment and command."""
    env = {variable["name"]: variable.get("value", "") for variable in container.get("env") or ()}
    return redact.secrets_in(env, [part for word in words(container) for part in word.split()])


def _runs(command: Sequence[str], verb: str) -> bool:
    """Return whether the command is `bi100 <verb>`."""
    return list(command[:2]) in ([PROGRAM, verb], ["bi100", verb])


def is_wrapped(container: Json) -> bool:
    """Return whether the container's command is `bi100 serve`."""
    return _runs(words(container), "serve")


def _wrapped_command(container: Json) -> Json:
    """Return the `command` or `args` that puts `bi100 serve` in front of the container's own, if that is needed."""
    command = container.get("command")
    args = container.get("args")
    if is_wrapped(container):
        return {}
    if command:
        return {"command": [*_SERVE, *command]}
    # `args` is a whole command, so we assume that the image's entrypoint only prepares and then runs it.
    if args and _STARTS_A_COMMAND.fullmatch(str(args[0])):
        return {"args": [*_SERVE, *args]}
    return {"command": [*_SERVE_ENTRYPOINT]}


def unwrapped(container: Json) -> Json:
    """Return the container's `command` or `args` without the `bi100 serve` that we have put in front of it."""
    if container.get("command") == _SERVE_ENTRYPOINT:
        return {"command": None}
    parts = {part: container.get(part) or [] for part in ("command", "args")}
    return {part: given[len(_SERVE) :] for part, given in parts.items() if given[: len(_SERVE)] == _SERVE}


def stop_hook(container: Json) -> Json:
    return dict((container.get("lifecycle") or {}).get("preStop") or {})


def _our_stop_hook(container: Json, settle: float) -> Json:
    """Return our preStop hook, which also runs the site's."""
    hook = stop_hook(container)
    theirs = hook["exec"]["command"] if "exec" in hook else []
    if "sleep" in hook:
        theirs = ["sleep", str(hook["sleep"]["seconds"])]
    elif hook and not theirs:
        raise Refusal(
            f"The container {container['name']} has a preStop hook of the kind {next(iter(hook))}, and a container "
            "can have only one. Make it an exec hook, which `bi100 idle` then runs for you."
        )
    if _runs(theirs, "idle"):
        theirs = theirs[theirs.index("--") + 1 :] if "--" in theirs else []
    command = [PROGRAM, "idle", "--settle", f"{settle:g}"]
    if theirs:
        command += ["--", *theirs]
    return {"exec": {"command": command}}


def _probe(period: int, failures: int) -> Json:
    """Return a probe that runs `bi100 ready`.

    It has every field that the API server would fill in, so that a second run finds nothing to change.
    """
    return {
        "exec": {"command": [PROGRAM, "ready"]},
        "periodSeconds": period,
        "timeoutSeconds": _PROBE_TIMEOUT,
        "successThreshold": 1,
        "failureThreshold": failures,
    }


def allowance(probe: Json) -> int:
    """Return the seconds for which a probe lets a container fail."""
    return int(probe.get("initialDelaySeconds", 0) + probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3))


def _runtime_volume_fields(pod: Json, container: Json, folder: str | None) -> tuple[Json, Json]:
    """Return the fields to set in the pod and in the container, so that the runtime folder can be written.

    That folder holds the probe's verdicts on kernels. If the site names a `folder` on the node, that is mounted, and
    the verdicts outlast the pod. Otherwise a volume is added only for a read-only root.
    """
    volumes = pod.get("volumes") or []
    mounts = container.get("volumeMounts") or []
    mounted = next((mount["name"] for mount in mounts if mount["mountPath"].rstrip("/") == RUNTIME), None)
    source: Json = {"hostPath": {"path": folder, "type": "DirectoryOrCreate"}} if folder else {"emptyDir": {}}
    ours = {"name": VOLUME, **source}
    if mounted and folder:
        if mounted != VOLUME:
            raise Refusal(f"The volume {mounted} is already mounted at {RUNTIME}. Unset bi100_kubernetes_runtime_dir.")
        return {"volumes": [ours if volume["name"] == VOLUME else volume for volume in volumes]}, {}
    if mounted:
        return {}, {}
    needs_volume = folder or (container.get("securityContext") or {}).get("readOnlyRootFilesystem")
    if not needs_volume:
        return {}, {}
    return {"volumes": [*volumes, ours]}, {"volumeMounts": [*mounts, {"name": VOLUME, "mountPath": RUNTIME}]}


def _start_failures(container: Json, settings: ClusterSettings) -> int:
    """Return our start-up probe's failureThreshold. It allows at least as much time as the site's own probe."""
    theirs = allowance(container["startupProbe"]) if container.get("startupProbe") else 0
    return max(1, math.ceil(max(settings.start_seconds, theirs) / _PERIOD))


def _stop_seconds(spec: Json, settings: ClusterSettings) -> int:
    """Return the pod's grace period: ours, or the site's if that is longer."""
    return max(settings.stop_seconds, spec["template"]["spec"].get("terminationGracePeriodSeconds") or 0)


def progress_seconds(spec: Json, settings: ClusterSettings) -> int:
    """Return how long it may take to replace one pod. The new one may have to wait for the cards of the old one."""
    start = _start_failures(server(spec, settings.kubernetes_container), settings) * _PERIOD
    ours = _stop_seconds(spec, settings) + settings.place_seconds + start + (spec.get("minReadySeconds") or 0)
    return max(ours, spec.get("progressDeadlineSeconds") or 0)


def wanted(spec: Json, settings: ClusterSettings) -> Json:
    """Return the spec with our fields. A deadline that the site has made longer than ours stays."""
    pod = spec["template"]["spec"]
    old = server(spec, settings.kubernetes_container)
    volumes, mounts = _runtime_volume_fields(pod, old, settings.kubernetes_runtime_dir)
    new = {
        **old,
        "image": settings.kubernetes_image,
        **_wrapped_command(old),
        "startupProbe": _probe(_PERIOD, _start_failures(old, settings)),
        "readinessProbe": _probe(period=10, failures=3),
        "lifecycle": {**(old.get("lifecycle") or {}), "preStop": _our_stop_hook(old, settings.kubernetes_settle)},
        **mounts,
    }
    listed = [new if container is old else container for container in containers(spec)]
    pod = {**pod, "containers": listed, "terminationGracePeriodSeconds": _stop_seconds(spec, settings), **volumes}
    changed = {**spec, "template": {**spec["template"], "spec": pod}}
    return {**changed, "progressDeadlineSeconds": progress_seconds(spec, settings)}


def pacing(spec: Json) -> Json:
    """Return the fields of a spec that set a rollout's pace."""
    return {key: spec.get(key, 0) for key in PACING}


def fields(spec: Json, name: str) -> Json:
    """Return the value of each field that we may set, or None where it has none."""
    pod = spec["template"]["spec"]
    container = server(spec, name)
    return {
        **{key: container.get(key) for key in ("image", "command", "args", "startupProbe", "readinessProbe")},
        "preStop": stop_hook(container) or None,
        "terminationGracePeriodSeconds": pod.get("terminationGracePeriodSeconds"),
        "progressDeadlineSeconds": spec.get("progressDeadlineSeconds"),
        "volume": next((volume for volume in pod.get("volumes") or () if volume["name"] == VOLUME), None),
    }


def with_fields(spec: Json, name: str, values: Json) -> Json:
    """Return a copy of the spec with these values. Their keys are those of `fields`, and None removes a field."""
    spec = copy.deepcopy(spec)
    pod = spec["template"]["spec"]
    container = server(spec, name)
    parents = {"terminationGracePeriodSeconds": pod, "progressDeadlineSeconds": spec}

    def put(parent: Json, key: str, value: object) -> None:
        """Set the key, or remove it if the value is empty."""
        parent[key] = value
        if value in (None, [], {}):
            del parent[key]

    for key, value in values.items():
        if key == "preStop":
            put(container.setdefault("lifecycle", {}), key, value)
            put(container, "lifecycle", container["lifecycle"])
        elif key == "volume" and value:
            pod["volumes"] = [value if volume["name"] == VOLUME else volume for volume in pod["volumes"]]
        elif key == "volume":
            for parent, listing in ((pod, "volumes"), (container, "volumeMounts")):
                put(parent, listing, [entry for entry in parent.get(listing, ()) if entry["name"] != VOLUME])
        else:
            put(parents.get(key, container), key, value)
    return spec


def our_handlers(values: Json) -> list[str]:
    """Return the names of the probes and hooks in `values` that run `bi100`. `values` is a result of `fields`."""
    commands = {key: (values[key] or {}).get("exec", {}).get("command", []) for key in HANDLERS}
    return [key for key, verb in HANDLERS.items() if _runs(commands[key], verb)]


def runs_program(spec: Json, name: str) -> bool:
    """Return whether the container needs a baked image, for its command, a probe or its hook."""
    return is_wrapped(server(spec, name)) or bool(our_handlers(fields(spec, name)))


def cautions(spec: Json, name: str, pods_are_known: bool) -> Iterator[str]:
    """Yield warnings about how this rollout may affect clients.

    `pods_are_known` is true if the present pods were rolled out by a release whose preStop hook closes connections. The
    hook in an image from an earlier release doesn't.
    """
    if not (pods_are_known and "preStop" in our_handlers(fields(spec, name))):
        yield (
            "The present pods may not end their connections and wait for their requests, so stopping them can cut "
            "some. Roll at a quiet time."
        )
    yield from strategy.cautions(spec)


def _in_words(value: Any) -> Any:
    """Return a field's value as the plan shows it. A probe or a hook is shown by what it runs."""
    if isinstance(value, list):
        return " ".join(map(str, value))
    if not isinstance(value, Mapping):
        return value
    kind = next((key for key in ("exec", "httpGet", "tcpSocket", "grpc", "sleep") if key in value), "")
    action = _in_words(value[kind]["command"]) if kind == "exec" else kind
    if "periodSeconds" in value:
        return f"{action}, for {allowance(dict(value))} s"
    return action or None


def differences(old: Json, new: Json, name: str) -> list[Json]:
    """Return the name, old value and new value of each field that changes, without secrets."""

    def compared_fields(spec: Json) -> Json:
        values = fields(spec, name)
        volume = values.pop("volume")
        return {**values, RUNTIME: volume and volume.get("hostPath", {}).get("path", "emptyDir")}

    hidden = secrets(server(old, name))
    before = compared_fields(old)
    after = compared_fields(new)
    return [
        {"name": key, "old": _in_words(redact.deep(value, hidden)), "new": _in_words(redact.deep(after[key], hidden))}
        for key, value in before.items()
        if value != after[key]
    ]
