"""What the site had in the fields that we set. It is kept on the Deployment, so that ours can be taken out again."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from ...module_utils._base import formats
from ...module_utils._base.errors import Refusal
from .._rollout.state import Json
from . import journal
from . import spec as specs
from .view import View

ANNOTATION = "bi100.fleet/found"
_KIND = "kubernetes-found"
_PLAIN = ("image", "terminationGracePeriodSeconds", "progressDeadlineSeconds")  # nothing in these shows whose they are
_KEPT = (*_PLAIN, *specs.HANDLERS, "volume")  # the command isn't, since the site's words are still in ours


@dataclass(frozen=True)
class Found:
    theirs: Json  # by field
    wrapped: bool  # the site's own command was `bi100 serve` already
    ours: Json  # for each plain field, the values of ours that it may have

    def restored(self, spec: Json, name: str) -> Json:
        """Return the spec without our fields. What someone has put in their place since then stays."""
        now = specs.fields(spec, name)
        ours = [key for key in _PLAIN if now[key] in self.ours.get(key, ())]
        ours += specs.our_handlers(now)
        values = {key: self.theirs[key] for key in ours}
        if now["volume"]:
            values["volume"] = self.theirs["volume"]
        if not self.wrapped:
            values.update(specs.unwrapped(specs.server(spec, name)))
        return specs.with_fields(spec, name, values)

    def after(self, old: Json, new: Json, name: str) -> Found:
        """Return the record for a rollout from `old` to `new`. It holds wherever of the two the rollout ends."""
        site = _as_it_is(self.restored(old, name), name)
        sides = specs.fields(old, name), specs.fields(new, name)
        ours = {key: [side[key] for side in sides if side[key] != site.theirs[key]] for key in _PLAIN}
        return Found(site.theirs, site.wrapped, ours)


def _as_it_is(spec: Json, name: str) -> Found:
    fields = specs.fields(spec, name)
    return Found({key: fields[key] for key in _KEPT}, specs.is_wrapped(specs.server(spec, name)), {})


def _records(deployment: Json) -> dict[str, Found]:
    """Return the record of each container that we have changed."""
    text = deployment["metadata"].get("annotations", {}).get(ANNOTATION)
    if text is None:
        return {}
    try:
        stored = formats.migrated(_KIND, json.loads(text), f"The annotation {ANNOTATION}")
        return {
            name: Found({key: each["theirs"][key] for key in _KEPT}, each["wrapped"], dict(each["ours"]))
            for name, each in stored["containers"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refusal(f"The Deployment's annotation {ANNOTATION} is damaged. Remove it, and run again.") from None


def _from_history(view: View, spec: Json, name: str) -> Found | None:
    """Return the record that the newest ReplicaSet without our fields gives, if the cluster still has one."""
    for template in view.history:
        earlier = {**spec, "template": template}
        has_container = any(each["name"] == name for each in specs.containers(earlier))
        if has_container and not specs.runs_program(earlier, name):
            site, now = _as_it_is(earlier, name), specs.fields(spec, name)
            # An image that never runs our command is the site's own, from a manifest that was applied again.
            runs = any(pod.ready and pod.image == now["image"] for pod in view.pods)
            ours = {key: [now[key]] for key in _PLAIN if runs or key != "image"}
            return Found(site.theirs, site.wrapped, ours)
    return None


def is_recorded(deployment: Json) -> bool:
    """Return whether a release that keeps this record has changed the Deployment. 0.2.0 kept none."""
    return ANNOTATION in deployment["metadata"].get("annotations", {})


def read(view: View, spec: Json, name: str) -> Found | None:
    """Return what the site had in the container `name` of `spec`, or None if that can't be known any more."""
    if record := _records(view.deployment).get(name):
        return record
    rolled_without_record = journal.has_been_written(view.deployment) and not is_recorded(view.deployment)
    if rolled_without_record and specs.runs_program(spec, name):
        return _from_history(view, spec, name)
    return _as_it_is(spec, name)


def annotation(deployment: Json, name: str, record: Found | None) -> dict[str, str]:
    """Return the annotation with this record for the container `name`, or with none."""
    records = {**_records(deployment), name: record}
    containers = {key: asdict(each) for key, each in records.items() if each}
    return {ANNOTATION: json.dumps(formats.stamped(_KIND, {"containers": containers}), separators=(",", ":"))}
