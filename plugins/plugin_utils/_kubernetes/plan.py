"""What a run will do to a Deployment, or why it won't."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import held_message
from .._rollout import holder
from .._rollout.state import Json
from . import found, journal, managers, strategy
from . import spec as specs
from .journal import Journal, Stage
from .kubectl import Kubectl
from .settings import ClusterSettings
from .view import View

# The rights on pods' subresources that we check beforehand. Reading the Deployment and the dry run test the others.
_NEEDS = {"exec": "create", "log": "get"}
_UNINSTALL = "run this playbook with -e bi100_kubernetes_uninstall=true"
_REPLACE = "give your own manifest to `kubectl replace`, which drops every field that it lacks"


@dataclass(frozen=True)
class DeploymentPlan:
    """A Deployment's spec before and after a run."""

    container: str
    old: Json
    new: Json  # as the API server would store it
    notes: tuple[str, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict)  # to be written together with the new spec

    @property
    def pending(self) -> bool:
        return self.old != self.new

    @property
    def replaces_pods(self) -> bool:
        return bool(self.old["template"] != self.new["template"])


def check_access(kubectl: Kubectl) -> None:
    """Refuse a kubeconfig whose user may not run commands in pods or read their logs."""
    lacking = [f"{verb} pods/{what}" for what, verb in _NEEDS.items() if not kubectl.may(verb, what)]
    if lacking:
        raise Refusal(f"This kubeconfig's user may not {' or '.join(lacking)}, which the proof needs.")


def check_holder(progress: Journal, unlock: bool) -> None:
    """Refuse while another run that is still alive has the rollout, unless `unlock` is set."""
    if progress.stage is Stage.DONE or not progress.holder or unlock:
        return
    if not holder.has_ended(progress.holder):
        raise Refusal(held_message(vars(progress.holder)))


def check_spec(spec: Json, settings: ClusterSettings) -> None:
    """Refuse a spec that can't be rolled safely, whether it comes from a cluster or from a manifest."""
    strategy.check(spec)
    if spec.get("paused"):
        name = settings.kubernetes_deployment
        raise Refusal(f"The Deployment is paused. Resume it, as with `kubectl rollout resume deployment/{name}`.")
    if not strategy.replicas(spec) and not settings.kubernetes_uninstall:
        raise Refusal("The Deployment has 0 replicas, so no pod could prove the image. Scale it up first.")
    if spec.get("minReadySeconds") == strategy.HOLD:
        raise Refusal(f"The Deployment's minReadySeconds is {strategy.HOLD}, from a run that was cut short. Set yours.")


def check_cluster(view: View, planned: DeploymentPlan, settings: ClusterSettings) -> None:
    """Refuse a Deployment that a controller manages, or that is in the middle of someone else's rollout.

    An uninstall that has something to change is allowed in both cases, since it is the way to repair them.
    """
    if settings.kubernetes_uninstall and planned.pending:
        return
    if planned.pending:
        managers.check_unmanaged(view.deployment)
    if view.mixed:
        needs_program = specs.runs_program(view.spec, planned.container)
        way_out = f" If it has brought back an image that isn't baked, {_UNINSTALL}." if needs_program else ""
        raise Refusal(
            "Someone else's rollout of the Deployment hasn't finished. Wait for it, or take it back with "
            f"`kubectl rollout undo deployment/{settings.kubernetes_deployment}`.{way_out}"
        )


def changes(spec: Json) -> Json:
    """Return the part of a spec that a rollout writes."""
    return {"template": spec["template"], **specs.pacing(spec)}


def stored(kubectl: Kubectl, deployment: Json, spec: Json) -> Json:
    """Return the spec as the API server would store it, with defaults and admission applied, by a dry run."""
    if changes(spec) == changes(deployment["spec"]):
        return dict(deployment["spec"])
    operations = [{"op": "add", "path": f"/spec/{key}", "value": value} for key, value in changes(spec).items()]
    try:
        return dict(kubectl.patch(deployment, operations, dry_run=True)["spec"])
    except Failure as failure:
        raise Refusal(f"The cluster wouldn't take the change: {failure}") from None


def _rollout(kubectl: Kubectl, view: View, old: Json, name: str, settings: ClusterSettings) -> DeploymentPlan:
    """Return the plan that puts our image and fields in."""
    new = stored(kubectl, view.deployment, specs.wanted(old, settings))
    site = found.read(view, old, name)
    annotations = {}
    if site:
        annotations = found.annotation(view.deployment, name, site.after(old, new, name))
    if old["template"] == new["template"]:
        return DeploymentPlan(name, old, new, annotations=annotations)
    notes = list(specs.cautions(old, name, pods_are_known=found.is_recorded(view.deployment)))
    if not (site and site.wrapped):
        notes.append(
            f"Before you {managers.next_write(view.deployment)}, take our fields out: "
            f"{_UNINSTALL if site else _REPLACE}. Otherwise the old image comes back with our command and probes, "
            "which it can't run."
        )
    return DeploymentPlan(name, old, new, tuple(notes), annotations)


def _removal(kubectl: Kubectl, view: View, old: Json, name: str) -> DeploymentPlan:
    """Return the plan that takes our image and fields out again."""
    site = found.read(view, old, name)
    if not site:
        raise Refusal(
            "Neither the Deployment nor any of its ReplicaSets still tells which image and probes it had before ours. "
            f"To take ours out, {_REPLACE}."
        )
    new = stored(kubectl, view.deployment, site.restored(old, name))
    if specs.runs_program(old, name) and not journal.has_been_written(view.deployment):
        raise Refusal("The Deployment runs bi100 because your own manifest or patch says so. Take it out there.")
    notes = strategy.cautions(old) if strategy.replicas(old) else ()
    return DeploymentPlan(name, old, new, tuple(notes), found.annotation(view.deployment, name, record=None))


def make(kubectl: Kubectl, view: View, old: Json, settings: ClusterSettings) -> DeploymentPlan:
    """Return this run's plan.

    `old` is the spec to start from. When a run resumes a rollout, that is the spec from before the rollout, and not the
    Deployment's present one.
    """
    name = specs.server(old, settings.kubernetes_container)["name"]
    if settings.kubernetes_uninstall:
        return _removal(kubectl, view, old, name)
    return _rollout(kubectl, view, old, name, settings)
