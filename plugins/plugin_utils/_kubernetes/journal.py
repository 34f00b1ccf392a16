"""How far a rollout has come. It is kept on the Deployment, and written together with each change that it describes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from ...module_utils._base import formats
from ...module_utils._base.errors import Refusal
from ...module_utils._base.settings import fill
from ...module_utils._base.store import fingerprint
from .._rollout.holder import LockOwner
from .._rollout.state import Json
from . import spec as specs

ANNOTATION = "bi100.fleet/rollout"
_KIND = "kubernetes-rollout"
_LARGEST_ANSWERS = 100_000  # bytes. All of an object's annotations may have 256 KiB


class Stage(StrEnum):
    """How far a rollout has come."""

    FIRST = "first"  # the rollout is held at one new pod
    REST = "rest"  # that pod has passed, and the others follow
    BACK = "back"  # the old template is on its way back
    DONE = "done"


@dataclass(frozen=True)
class Journal:
    """A rollout's progress, with all that another run needs to resume it or roll it back."""

    stage: Stage = Stage.DONE
    holder: LockOwner | None = None  # the run that is doing the rollout
    container: str = ""
    old: Json = field(default_factory=dict)  # the template and the pacing to go back to
    pacing: Json = field(default_factory=dict)  # the pacing to write once the first pod has passed
    template: str = ""  # a hash of the template that this stage has written
    ready: int = 0  # how many pods were ready before the change
    peers: Json = field(default_factory=dict)  # an old pod's name, and its answers
    first: str = ""  # the pod that went first, once it has passed
    failed: str = ""  # the pod whose failure caused the rollback
    reason: str = ""

    def describes(self, deployment: Json) -> bool:
        """Return whether the Deployment still has the template that this journal was written with.

        This is False once someone else has changed the template. It is also False after `kubectl rollout undo`, which
        can bring back an old journal.
        """
        return self.template == fingerprint(deployment["spec"]["template"])

    def text(self) -> str:
        """Return the annotation's value. Answers that are too large for an annotation are left out."""
        if self.stage is Stage.DONE:
            return json.dumps(formats.stamped(_KIND, {"stage": self.stage}))
        peers = self.peers if len(json.dumps(self.peers)) <= _LARGEST_ANSWERS else {}
        return json.dumps(formats.stamped(_KIND, {**asdict(self), "peers": peers}), separators=(",", ":"))


def has_been_written(deployment: Json) -> bool:
    """Return whether any run has changed the Deployment."""
    return ANNOTATION in deployment["metadata"].get("annotations", {})


def read(deployment: Json) -> Journal:
    """Return the Deployment's journal, or a finished one if it has none."""
    text = deployment["metadata"].get("annotations", {}).get(ANNOTATION)
    if text is None:
        return Journal()
    try:
        stored = formats.migrated(_KIND, json.loads(text), f"The annotation {ANNOTATION}")
        if Stage(stored["stage"]) is Stage.DONE:
            return Journal()
        old = {key: stored["old"][key] for key in ("template", *specs.PACING)}
        typed_fields = {"stage": Stage(stored["stage"]), "holder": fill(LockOwner, stored["holder"]), "old": old}
        return fill(Journal, {**stored, **typed_fields})
    except (ValueError, KeyError, TypeError):
        raise Refusal(
            f"The Deployment's annotation {ANNOTATION} is damaged. See that its strategy and minReadySeconds are "
            "yours, and remove the annotation."
        ) from None


def operations(deployment: Json, journal: Journal, changes: Json, annotations: Mapping[str, str]) -> list[Json]:
    """Return a JSON patch that writes the journal, these keys of the spec, and these other annotations.

    When a rollout ends, its journal is overwritten with a finished one, and never removed. ReplicaSets copy the
    Deployment's annotations, so after a removal they would keep the last unfinished journal.
    """
    values: Json = {}  # by their JSON pointer
    if "annotations" not in deployment["metadata"]:
        values["/metadata/annotations"] = {}
    for name, text in {ANNOTATION: journal.text(), **annotations}.items():
        values[f"/metadata/annotations/{name.replace('/', '~1')}"] = text
    values.update({f"/spec/{key}": value for key, value in changes.items()})
    return [{"op": "add", "path": path, "value": value} for path, value in values.items()]
