"""The site's original values of the fields that we set. An annotation keeps them, so that we can restore them."""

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
# Fields whose value alone doesn't show whether we or the site set it.
_PLAIN = ("image", "terminationGracePeriodSeconds", "progressDeadlineSeconds")
# The fields that are recorded. The command needs no record, since ours still contains the site's.
_KEPT = (*_PLAIN, *specs.HANDLERS, "volume")


@dataclass(frozen=True)
class SiteFields:
    """The site's original values of one container's fields, and the values that we have put in their place."""

    theirs: Json  # the site's value of each field in `_KEPT`
    wrapped: bool  # the site's own command was `bi100 serve` already
    ours: Json  # for each field in `_PLAIN`, a list of the values that we have set

    def restored(self, spec: Json, name: str) -> Json:
        """Return the spec with the site's values in place of ours. A value that someone else has set since stays."""
        present = specs.fields(spec, name)
        still_ours = [key for key in _PLAIN if present[key] in self.ours.get(key, ())]
        still_ours += specs.our_handlers(present)
        values = {key: self.theirs[key] for key in still_ours}
        if present["volume"]:
            values["volume"] = self.theirs["volume"]
        if not self.wrapped:
            values.update(specs.unwrapped(specs.server(spec, name)))
        return specs.with_fields(spec, name, values)

    def after(self, old: Json, new: Json, name: str) -> SiteFields:
        """Return the record for a rollout from the spec `old` to `new`. It is also valid if that is rolled back."""
        site = _site_fields_of(self.restored(old, name), name)
        sides = specs.fields(old, name), specs.fields(new, name)
        ours = {key: [side[key] for side in sides if side[key] != site.theirs[key]] for key in _PLAIN}
        return SiteFields(site.theirs, site.wrapped, ours)


def _site_fields_of(spec: Json, name: str) -> SiteFields:
    """Return the record for a spec in which every field is the site's own."""
    fields = specs.fields(spec, name)
    return SiteFields({key: fields[key] for key in _KEPT}, specs.is_wrapped(specs.server(spec, name)), ours={})


def _records(deployment: Json) -> dict[str, SiteFields]:
    """Return the record of each container that we have changed."""
    text = deployment["metadata"].get("annotations", {}).get(ANNOTATION)
    if text is None:
        return {}
    try:
        stored = formats.migrated(_KIND, json.loads(text), f"The annotation {ANNOTATION}")
        return {
            name: SiteFields({key: record["theirs"][key] for key in _KEPT}, record["wrapped"], dict(record["ours"]))
            for name, record in stored["containers"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refusal(f"The Deployment's annotation {ANNOTATION} is damaged. Remove it, and run again.") from None


def _from_history(view: View, spec: Json, name: str) -> SiteFields | None:
    """Return a record made from the newest ReplicaSet that lacks our fields, or None if the cluster has none."""
    for template in view.history:
        earlier = {**spec, "template": template}
        has_container = any(container["name"] == name for container in specs.containers(earlier))
        if not has_container or specs.runs_program(earlier, name):
            continue
        site = _site_fields_of(earlier, name)
        present = specs.fields(spec, name)
        ours = {key: [present[key]] for key in _PLAIN}
        # If no pod with the present image is ready, that image can't run our command. It is then the site's own, which
        # came back when the site applied its manifest again.
        if not any(pod.ready and pod.image == present["image"] for pod in view.pods):
            del ours["image"]
        return SiteFields(site.theirs, site.wrapped, ours)
    return None


def is_recorded(deployment: Json) -> bool:
    """Return whether the Deployment has this annotation. Release 0.2.0 changed Deployments without writing it."""
    return ANNOTATION in deployment["metadata"].get("annotations", {})


def read(view: View, spec: Json, name: str) -> SiteFields | None:
    """Return what the site had in the container `name` of `spec`, or None if that can't be known any more."""
    if record := _records(view.deployment).get(name):
        return record
    rolled_without_record = journal.has_been_written(view.deployment) and not is_recorded(view.deployment)
    if rolled_without_record and specs.runs_program(spec, name):
        return _from_history(view, spec, name)
    return _site_fields_of(spec, name)


def annotation(deployment: Json, name: str, record: SiteFields | None) -> dict[str, str]:
    """Return the annotation with this record for the container `name`, or with none."""
    records = {**_records(deployment), name: record}
    containers = {container: asdict(fields) for container, fields in records.items() if fields}
    return {ANNOTATION: json.dumps(formats.stamped(_KIND, {"containers": containers}), separators=(",", ":"))}
