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
    FIRST = "first"  # the rollout is held at one new pod
    REST = "rest"  # that pod has passed, and the others follow
    BACK = "back"  # the old template is on its way back
    DONE = "done"


@dataclass(frozen=True)
class Journal:
    stage: Stage = Stage.DONE
    holder: LockOwner | None = None
    container: str = ""
    old: Json = field(default_factory=dict)  # the template and the pacing to go back to
    pacing: Json = field(default_factory=dict)  # the wanted one, for when the hold is lifted
    template: str = ""  # a fingerprint of the one that this stage has written
    ready: int = 0  # pods, before the change
    peers: Json = field(default_factory=dict)  # an old pod's name, and its answers
    first: str = ""  # the pod that went first, once it has passed
    failed: str = ""  # the pod for which it goes back
    reason: str = ""

    def describes(self, deployment: Json) -> bool:
        """Return whether the Deployment still has the template that this journal was written with.

        It hasn't once someone else has changed the template. `kubectl rollout undo` also brings back an old journal.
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

    A finished journal is overwritten and never removed: ReplicaSets copy annotations, and would keep the last one.
    """
    values: Json = {}  # by their JSON pointer
    if "annotations" not in deployment["metadata"]:
        values["/metadata/annotations"] = {}
    for name, text in {ANNOTATION: journal.text(), **annotations}.items():
        values[f"/metadata/annotations/{name.replace('/', '~1')}"] = text
    values.update({f"/spec/{key}": value for key, value in changes.items()})
    return [{"op": "add", "path": path, "value": value} for path, value in values.items()]
