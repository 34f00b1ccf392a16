"""What a run on Kubernetes is asked to do, and the deadlines that follow from it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._base.errors import Refusal

_PLACE_SECONDS = 600
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_FORMS = {
    "deployment": _NAME,
    "namespace": _NAME,
    "container": _NAME,
    "image": r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*",
    "runtime_dir": r"/.+",
}


@dataclass(frozen=True)
class ClusterSettings:
    """The `bi100_` settings of kubernetes.yml."""

    kubernetes_deployment: str | None
    kubernetes_image: str | None
    kubernetes_namespace: str | None
    kubernetes_container: str | None
    kubernetes_kubectl: str
    kubernetes_kubeconfig: str | None
    kubernetes_context: str | None
    kubernetes_runtime_dir: str | None
    kubernetes_settle: float
    kubernetes_proof_timeout: float
    kubernetes_schedule_timeout: float | None
    kubernetes_uninstall: bool
    kubernetes_manifest: str | None
    kubernetes_patch_file: str | None
    container_engine: str | Sequence[str] | None
    python: str
    load_timeout: float
    drain_timeout: float
    stop_timeout: float
    accept: Sequence[str]
    accept_answers: bool
    same_answers: bool
    unlock: bool

    def check(self) -> None:
        """Refuse settings that are missing, malformed or at odds with each other."""
        lacks_image = not self.kubernetes_image and not self.kubernetes_uninstall
        if not self.kubernetes_deployment or lacks_image:
            raise Refusal("Set bi100_kubernetes_deployment, and bi100_kubernetes_image to a baked image.")
        for name, form in _FORMS.items():
            value = getattr(self, f"kubernetes_{name}")
            if value and not re.fullmatch(form, value):
                wanted = "an absolute path" if name == "runtime_dir" else f"a valid {name} name"
                raise Refusal(f"bi100_kubernetes_{name} is {value!r}, which is not {wanted}.")
        if bool(self.kubernetes_manifest) != bool(self.kubernetes_patch_file):
            raise Refusal("To write a patch, set both bi100_kubernetes_manifest and bi100_kubernetes_patch_file.")
        if self.kubernetes_uninstall and self.kubernetes_patch_file:
            raise Refusal(
                "bi100_kubernetes_uninstall changes a cluster. To take out the fields of a patch, remove that from "
                "kustomization.yaml."
            )

    @property
    def place_seconds(self) -> int:
        """How long a pod may wait for a node."""
        given = self.kubernetes_schedule_timeout
        return _PLACE_SECONDS if given is None else math.ceil(given)

    @property
    def start_seconds(self) -> int:
        """How long a pod may take to load its model and pass the gate."""
        return math.ceil(self.load_timeout + self.kubernetes_proof_timeout)

    @property
    def stop_seconds(self) -> int:
        """How long a pod may take to finish its requests and stop."""
        return math.ceil(self.kubernetes_settle + self.drain_timeout + self.stop_timeout)
