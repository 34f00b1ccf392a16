"""How far a rollout has come. It is kept on the Deployment, and written together with each change that it describes."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from ...module_utils._base.errors import Refusal
from ...module_utils._base.settings import fill
from ...module_utils._base.store import fingerprint
from .._rollout.holder import Holder
from .._rollout.state import Json
from . import spec as specs

ANNOTATION = "bi100.fleet/rollout"
FORMAT = 1
_LARGEST_ANSWERS = 100_000  # bytes. All of an object's annotations may have 256 KiB


class Stage(StrEnum):
    FIRST = "first"
    REST = "rest"
    BACK = "back"
    DONE = "done"


@dataclass(frozen=True)
class Journal:
    stage: Stage = Stage.DONE
    holder: Holder | None = None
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
        """False once someone else has changed the template. `kubectl rollout undo` also brings back an old journal."""
        return self.template == fingerprint(deployment["spec"]["template"])

    def text(self) -> str:
        if self.stage is Stage.DONE:
            return json.dumps({"format": FORMAT, "stage": self.stage})
        peers = self.peers if len(json.dumps(self.peers)) <= _LARGEST_ANSWERS else {}
        return json.dumps({"format": FORMAT, **asdict(self), "peers": peers}, separators=(",", ":"))


def read(deployment: Json) -> Journal:
    text = deployment["metadata"].get("annotations", {}).get(ANNOTATION)
    if text is None:
        return Journal()
    try:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise Refusal(f"The annotation {ANNOTATION} has format {stored['format']}. Use a newer bi100.fleet.")
        if Stage(stored["stage"]) is Stage.DONE:
            return Journal()
        old = {key: stored["old"][key] for key in ("template", *specs.PACING)}
        parts = {"stage": Stage(stored["stage"]), "holder": fill(Holder, stored["holder"]), "old": old}
        return fill(Journal, {**stored, **parts})
    except (ValueError, KeyError, TypeError):
        raise Refusal(
            f"The Deployment's annotation {ANNOTATION} is damaged. See that its strategy and minReadySeconds are "
            "yours, and remove the annotation."
        ) from None


def operations(deployment: Json, journal: Journal, changes: Json) -> list[Json]:
    """A JSON patch that writes the journal, and these keys of the spec.

    A finished journal is overwritten and never removed: ReplicaSets copy annotations, and would keep the last one.
    """
    ours = {"op": "add", "path": f"/metadata/annotations/{ANNOTATION.replace('/', '~1')}", "value": journal.text()}
    room = [] if "annotations" in deployment["metadata"] else [{**ours, "path": "/metadata/annotations", "value": {}}]
    return [*room, ours, *({"op": "add", "path": f"/spec/{key}", "value": value} for key, value in changes.items())]
