"""Whether an image is baked, found out before it replaces a pod."""

from __future__ import annotations

import contextlib
import json
import shlex
import subprocess
import time
from collections.abc import Callable

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import PROGRAM, PROGRAM_LABEL
from .._rollout.state import Json
from . import spec as specs
from .kubectl import Kubectl
from .settings import ClusterSettings
from .view import pod_of

_PLACING = ("imagePullSecrets", "nodeSelector", "tolerations", "serviceAccountName", "securityContext")
_SIZE = {"cpu": "250m", "memory": "256Mi"}
_OR_ELSE = "To check it on this machine instead, name an engine that has it in bi100_container_engine."


def _not_baked(image: str) -> Refusal:
    return Refusal(f"The image {image} has no {PROGRAM}, so it is not baked. Bake it with playbooks/bake.yml.")


def checked_here(settings: ClusterSettings) -> bool:
    """By its label, where the user has named an engine, and that has the image."""
    engine, image = settings.container_engine, str(settings.kubernetes_image)
    if not engine:
        return False
    try:
        words = [*(shlex.split(engine) if isinstance(engine, str) else engine), "image", "inspect", image]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"Can't run bi100_container_engine: {error}.") from None
    if done.returncode:
        return False
    if PROGRAM_LABEL not in (json.loads(done.stdout)[0]["Config"].get("Labels") or {}):
        raise _not_baked(image)
    return True


def trial_pod(deployment: Json, settings: ClusterSettings) -> Json:
    """It runs where the Deployment's pods may, but has no labels, cards or volumes. So no Service sends it requests."""
    metadata, theirs = deployment["metadata"], deployment["spec"]["template"]["spec"]
    server = specs.server(deployment["spec"], settings.kubernetes_container)
    container: Json = {
        **{key: server[key] for key in ("name", "imagePullPolicy", "securityContext") if key in server},
        "image": settings.kubernetes_image,
        "command": [PROGRAM, "--help"],
        "resources": {"requests": _SIZE, "limits": _SIZE},
    }
    nodes = {key: value for key, value in theirs.get("affinity", {}).items() if key == "nodeAffinity"}
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "bi100-image-check-", "ownerReferences": [owner]},
        "spec": {
            **{key: theirs[key] for key in _PLACING if key in theirs},
            "affinity": nodes,
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
        },
    }


def _state(item: Json, container: str) -> Json:
    """Return what the container's runtime says of its end, or of why it hasn't started."""
    statuses = item["status"].get("containerStatuses", ())
    state: Json = next((each["state"] for each in statuses if each["name"] == container), {})
    return dict(state.get("terminated") or state.get("waiting") or {})


def check_in_cluster(kubectl: Kubectl, deployment: Json, settings: ClusterSettings, say: Callable[[str], None]) -> None:
    image, manifest = str(settings.kubernetes_image), trial_pod(deployment, settings)
    container, started = manifest["spec"]["containers"][0]["name"], time.monotonic()
    try:
        name = kubectl.json("create", "--filename=-", document=manifest)["metadata"]["name"]
    except Failure as failure:
        raise Refusal(f"Can't start a pod to check the image: {failure} {_OR_ELSE}") from None
    try:
        while (item := kubectl.json("get", "pod", name))["status"].get("phase") != "Succeeded":
            pod, waited = pod_of(item, container), time.monotonic() - started
            state = _state(item, container)
            if state.get("exitCode") == 0:  # the pod's phase follows a moment later
                return
            if PROGRAM in state.get("message", "") and "no such file" in state["message"].lower():
                raise _not_baked(image)
            if pod.trouble:
                log = kubectl.log(name, container, may_have_served=False)
                raise Refusal(f"The image {image} doesn't run. {pod.trouble}. {log}".strip())
            if waited > (settings.place_seconds if pod.blocked else settings.start_seconds):
                why = pod.blocked or "it is still starting"
                raise Refusal(f"A pod to check the image hasn't run in {waited:.0f} s ({why}). {_OR_ELSE}")
            say(f"Checking the image in the pod {name}. {pod.blocked}")
            time.sleep(1)
    finally:
        with contextlib.suppress(Failure):
            kubectl.attempt("delete", "pod", name, "--wait=false")
