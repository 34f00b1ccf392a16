"""Check that an image is baked, before any pod is replaced with it."""

from __future__ import annotations

import contextlib
import json
import shlex
import subprocess
import time
from collections.abc import Callable

from ...module_utils._base import programs
from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import PROGRAM, PROGRAM_LABEL
from .._rollout.state import Json
from . import spec as specs
from .kubectl import Kubectl
from .settings import ClusterSettings
from .view import pod_of

# The fields of the Deployment's pods that the trial pod needs, to pull the image and to run on the same nodes.
_PLACING = ("imagePullSecrets", "nodeSelector", "tolerations", "serviceAccountName", "securityContext")
_SIZE = {"cpu": "250m", "memory": "256Mi"}
# The reasons that Kubernetes gives for a container whose command never ran. They differ between runtimes.
_FAILED_STARTS = ("StartError", "ContainerCannotRun", "CreateContainerError", "RunContainerError")
_OR_ELSE = "To check it on this machine instead, name an engine that has it in bi100_container_engine."


def checked_here(settings: ClusterSettings) -> bool:
    """Check the image's label with a container engine on this machine, and refuse an image that isn't baked.

    Return whether the check was made. It isn't if the user has named no engine, or if the engine lacks the image.
    """
    engine = settings.container_engine
    image = str(settings.kubernetes_image)
    if not engine:
        return False
    try:
        engine_command = shlex.split(engine) if isinstance(engine, str) else engine
        command = [*engine_command, "image", "inspect", image]
        inspected = programs.run(command, timeout=60)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"Can't run bi100_container_engine: {error}.") from None
    if inspected.returncode:
        return False
    labels = json.loads(inspected.stdout)[0]["Config"].get("Labels") or {}
    if PROGRAM_LABEL not in labels:
        raise Refusal(f"The image {image} has no {PROGRAM}, so it is not baked. Bake it with playbooks/bake.yml.")
    return True


def trial_pod(deployment: Json, settings: ClusterSettings) -> Json:
    """Return the manifest of a pod that only runs `bi100 --help` in the image.

    It runs where the Deployment's pods may, but has no labels, cards or volumes. So no Service sends it requests.
    """
    metadata = deployment["metadata"]
    pod_spec = deployment["spec"]["template"]["spec"]
    server = specs.server(deployment["spec"], settings.kubernetes_container)
    container: Json = {
        **{key: server[key] for key in ("name", "imagePullPolicy", "securityContext") if key in server},
        "image": settings.kubernetes_image,
        "command": [PROGRAM, "--help"],
        "resources": {"requests": _SIZE, "limits": _SIZE},
    }
    node_affinity = {key: value for key, value in pod_spec.get("affinity", {}).items() if key == "nodeAffinity"}
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "bi100-image-check-", "ownerReferences": [owner]},
        "spec": {
            **{key: pod_spec[key] for key in _PLACING if key in pod_spec},
            "affinity": node_affinity,
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
        },
    }


def _state(item: Json, container: str) -> Json:
    """Return the container's `terminated` state, or else its `waiting` state, or {} if it has neither."""
    statuses = item["status"].get("containerStatuses", ())
    state: Json = next((status["state"] for status in statuses if status["name"] == container), {})
    return dict(state.get("terminated") or state.get("waiting") or {})


def _cannot_start(image: str, state: Json) -> Refusal:
    """Return the refusal of an image whose program the container runtime couldn't start.

    A missing program has the same reason and exit status as any other failed start, so this quotes the runtime.
    """
    return Refusal(
        f"The container runtime can't start {PROGRAM} in the image {image} ({state.get('message', state['reason'])}). "
        "An image without that program is not baked. Bake it with playbooks/bake.yml."
    )


def check_in_cluster(kubectl: Kubectl, deployment: Json, settings: ClusterSettings, say: Callable[[str], None]) -> None:
    """Run the trial pod, and refuse an image that isn't baked or doesn't run. The pod is then deleted."""
    image = str(settings.kubernetes_image)
    manifest = trial_pod(deployment, settings)
    container = manifest["spec"]["containers"][0]["name"]
    started = time.monotonic()
    try:
        name = kubectl.json("create", "--filename=-", document=manifest)["metadata"]["name"]
    except Failure as failure:
        raise Refusal(f"Can't start a pod to check the image: {failure} {_OR_ELSE}") from None
    try:
        while (item := kubectl.json("get", "pod", name))["status"].get("phase") != "Succeeded":
            pod = pod_of(item, container)
            waited = time.monotonic() - started
            state = _state(item, container)
            if state.get("exitCode") == 0:  # the pod's phase follows a moment later
                return
            if state.get("reason") in _FAILED_STARTS:
                raise _cannot_start(image, state)
            if pod.trouble:
                log = kubectl.log(name, container, may_have_served=False)
                raise Refusal(f"The image {image} doesn't run. {pod.trouble}. {log}".strip())
            limit = settings.place_seconds if pod.blocked else settings.start_seconds
            if waited > limit:
                why = pod.blocked or "it is still starting"
                raise Refusal(f"A pod to check the image hasn't run in {waited:.0f} s ({why}). {_OR_ELSE}")
            say(f"Checking the image in the pod {name}. {pod.blocked}")
            time.sleep(1)
    finally:
        with contextlib.suppress(Failure):
            kubectl.attempt("delete", "pod", name, "--wait=false")
