"""Detect tools such as Argo CD, Flux and Helm that also write a Deployment, by the marks that they leave on it."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._base.errors import Refusal
from .._rollout.state import Json

_ARGO_ID = "argocd.argoproj.io/tracking-id"
_ARGO_LABEL = "argocd.argoproj.io/instance"
# Argo CD's names in managedFields. Before 3.0, its only other mark is the label app.kubernetes.io/instance, which
# proves nothing since most charts set it too.
_ARGO_WRITERS = ("argocd-controller", "argocd-application-controller")
_KUSTOMIZATION = "kustomize.toolkit.fluxcd.io"
_HELM_RELEASE = "helm.toolkit.fluxcd.io/name"
_FLUX_1 = "fluxcd.io/sync-checksum"


def _argo_marks(metadata: Json) -> Iterator[str]:
    """Yield, in words, each sign that Argo CD manages the Deployment."""
    tracked = metadata.get("annotations", {}).get(_ARGO_ID, "")
    # Argo CD ignores an annotation that was copied from another object, so the id must name this Deployment.
    if tracked.endswith(f":apps/Deployment:{metadata['namespace']}/{metadata['name']}"):
        yield f"the annotation {_ARGO_ID}"
    if _ARGO_LABEL in metadata.get("labels", {}):
        yield f"the label {_ARGO_LABEL}"
    for entry in metadata.get("managedFields", ()):
        if entry.get("manager") in _ARGO_WRITERS and "f:spec" in entry.get("fieldsV1", {}):
            yield f"{entry['manager']} in managedFields"


def _flux_marks(metadata: Json) -> Iterator[str]:
    """Yield, in words, each sign that Flux manages the Deployment."""
    labels = metadata.get("labels", {})
    annotations = metadata.get("annotations", {})

    def policy(name: str) -> str:
        key = f"{_KUSTOMIZATION}/{name}"
        return str(annotations.get(key) or labels.get(key, "")).lower()

    left_alone = policy("reconcile") == "disabled" or policy("ssa") in ("ignore", "ifnotpresent")
    if f"{_KUSTOMIZATION}/name" in labels and not left_alone:
        yield f"the label {_KUSTOMIZATION}/name"
    if _HELM_RELEASE in labels:
        yield f"the label {_HELM_RELEASE}"
    if _FLUX_1 in annotations:
        yield f"the annotation {_FLUX_1}"


def check_unmanaged(deployment: Json) -> None:
    """Refuse a Deployment that Argo CD, Flux or an operator manages, since that would undo our change."""
    metadata = deployment["metadata"]
    for manager, marks_of in (("Argo CD", _argo_marks), ("Flux", _flux_marks)):
        if marks := list(marks_of(metadata)):
            raise Refusal(
                f"{manager} manages the Deployment (it has {' and '.join(marks)}), and would bring the old image back "
                "with our command and probes, which that can't run. Use GitOps mode: set bi100_kubernetes_manifest "
                "and bi100_kubernetes_patch_file, and commit the patch."
            )
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller"):
            raise Refusal(
                f"The Deployment belongs to the {owner['kind']} {owner['name']}, whose controller would undo the "
                "change. Give the baked image, `bi100 serve` and the probes to that instead."
            )


def next_write(deployment: Json) -> str:
    """Return the words for the action by which the user would next overwrite our change, for a warning."""
    release = deployment["metadata"].get("annotations", {}).get("meta.helm.sh/release-name")
    if release:
        return f"upgrade or roll back the Helm release {release}"
    return "apply the Deployment's own manifest again"
