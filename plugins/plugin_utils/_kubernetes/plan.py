"""What a run will do to a Deployment, or why it won't."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import held_message
from .._rollout import holder
from .._rollout.state import Json
from . import spec as specs
from .journal import Journal, Stage
from .kubectl import Kubectl
from .settings import ClusterSettings
from .view import View

_NEEDS = {"exec": "create", "log": "get"}  # of pods. Reading and the dry run show the rest


@dataclass(frozen=True)
class Plan:
    container: str
    old: Json
    new: Json  # as the API server would store it
    notes: tuple[str, ...] = ()

    @property
    def pending(self) -> bool:
        return self.old != self.new

    @property
    def replaces_pods(self) -> bool:
        return bool(self.old["template"] != self.new["template"])


def check_access(kubectl: Kubectl) -> None:
    lacking = [f"{verb} pods/{what}" for what, verb in _NEEDS.items() if not kubectl.may(verb, what)]
    if lacking:
        raise Refusal(f"This kubeconfig's user may not {' or '.join(lacking)}, which the proof needs.")


def check_holder(journal: Journal, unlock: bool) -> None:
    if journal.stage is not Stage.DONE and journal.holder and not (unlock or holder.has_ended(journal.holder)):
        raise Refusal(held_message(vars(journal.holder)))


def check_can_roll(view: View) -> None:
    spec, name = view.spec, view.deployment["metadata"]["name"]
    if spec["strategy"]["type"] == "Recreate":
        raise Refusal("The Deployment's strategy is Recreate, which ends every pod at once. Make it RollingUpdate.")
    if spec.get("paused"):
        raise Refusal(f"The Deployment is paused. Resume it with `kubectl rollout resume deployment/{name}`.")
    if not spec["replicas"]:
        raise Refusal("The Deployment has 0 replicas, so no pod could prove the image. Scale it up first.")
    if spec.get("minReadySeconds") == specs.HOLD:
        raise Refusal(f"The Deployment's minReadySeconds is {specs.HOLD}, from a run that was cut short. Set yours.")
    if view.mixed or not view.observed:
        raise Refusal(
            "Someone else's rollout of the Deployment hasn't finished. Wait for it, or take it back with "
            f"`kubectl rollout undo deployment/{name}`."
        )


def changes(spec: Json) -> Json:
    """The keys of a spec that a rollout writes."""
    return {"template": spec["template"], **specs.pacing(spec)}


def stored(kubectl: Kubectl, deployment: Json, spec: Json) -> Json:
    """The spec once the API server has filled in its defaults, and its admission has had its say."""
    if changes(spec) == changes(deployment["spec"]):
        return dict(deployment["spec"])
    operations = [{"op": "add", "path": f"/spec/{key}", "value": value} for key, value in changes(spec).items()]
    try:
        return dict(kubectl.patch(deployment, operations, dry_run=True)["spec"])
    except Failure as failure:
        raise Refusal(f"The cluster wouldn't take the change: {failure}") from None


def make(kubectl: Kubectl, deployment: Json, old: Json, settings: ClusterSettings) -> Plan:
    """`old` is the spec to start from, which is not the present one in the middle of a rollout."""
    server = specs.server(old, settings.kubernetes_container)
    new = stored(kubectl, deployment, specs.wanted(old, settings))
    replaced = old["template"] != new["template"]
    return Plan(server["name"], old, new, tuple(specs.cautions(old, server)) if replaced else ())
