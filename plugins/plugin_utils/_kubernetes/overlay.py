"""The change as a patch for Kustomize.

It is a JSON patch, which puts words in front of the site's command where a merge patch would copy the whole command.
So it holds none of the site's secrets, and a later change to the base's flags still takes effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base.errors import Refusal
from .._inputs import yaml_file
from .._rollout.state import Json, some
from . import image, plan
from . import spec as specs
from .settings import ClusterSettings

HEADER = "# Written by bi100.fleet.kubernetes."
_MAX_DEPTH = 64
_LISTING = """\
{header} List it in kustomization.yaml:
#   patches:
#     - path: {file}
#       target: {{kind: Deployment, name: {name}}}
"""
_UNCHECKED = "It isn't checked that the image is baked. For that, name an engine that has it in bi100_container_engine."


@dataclass(frozen=True)
class Overlay:
    text: str
    notes: tuple[str, ...]


def _find(documents: Sequence[Any], settings: ClusterSettings) -> Json:
    objects = [each for found in documents if isinstance(found, dict) for each in found.get("items") or [found]]
    every = [each for each in objects if each.get("kind") == "Deployment"]
    name, namespace = settings.kubernetes_deployment, settings.kubernetes_namespace
    named = [each for each in every if each["metadata"]["name"] == name]
    found = [each for each in named if not namespace or each["metadata"].get("namespace", namespace) == namespace]
    if found[1:]:
        raise Refusal(f"{settings.kubernetes_manifest} has several Deployments {name}. Set bi100_kubernetes_namespace.")
    if not found:
        names = some([each["metadata"]["name"] for each in every]) or "none"
        where = f" in the namespace {namespace}" * bool(named)
        raise Refusal(f"{settings.kubernetes_manifest} has no Deployment {name}{where}. It has: {names}.")
    return dict(found[0])


def operations(old: Any, new: Any, path: str) -> Iterator[Json]:
    if old is new or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys() and not path.endswith("Probe"):
        for key, value in new.items():
            yield from operations(old.get(key), value, f"{path}/{key}")
    elif not (old and isinstance(old, list) and isinstance(new, list)):
        yield {"op": "add", "path": path, "value": new}
    elif isinstance(old[0], dict):  # the patch must fail if the base's order changes
        for at, (was, now) in enumerate(zip(old, new, strict=False)):
            if was is not now and was != now:
                yield {"op": "test", "path": f"{path}/{at}/name", "value": was["name"]}
                whole = [{"op": "replace", "path": f"{path}/{at}", "value": now}]
                yield from operations(was, now, f"{path}/{at}") if was.keys() <= now.keys() else whole
        yield from ({"op": "add", "path": f"{path}/-", "value": each} for each in new[len(old) :])
    else:
        kept = max(size for size in range(min(len(old), len(new)) + 1) if not size or old[-size:] == new[-size:])
        yield from ({"op": "remove", "path": f"{path}/0"} for _ in old[kept:])
        front = new[: len(new) - kept]
        yield from ({"op": "add", "path": f"{path}/{at}", "value": word} for at, word in enumerate(front))


def make(settings: ClusterSettings) -> Overlay:
    """Return the patch for the manifest, or refuse as for the same Deployment in a cluster."""
    manifest = Path(str(settings.kubernetes_manifest))
    try:
        old = _find(yaml_file.load_all(manifest, _MAX_DEPTH), settings)["spec"]
        container = specs.server(old, settings.kubernetes_container)
        for part in ("command", "args"):
            words = container.get(part) or []
            if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
                raise Refusal(f"{manifest}: `{part}` must be a list of strings. Put numbers in quotes.")
        plan.check_spec(old, settings)
        notes = list(specs.cautions(old, container["name"], pods_are_known=False))
        found = list(operations(old, specs.wanted(old, settings), "/spec"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        what = f"it lacks `{error.args[0]}`" if isinstance(error, KeyError) else "a field is empty or of the wrong type"
        raise Refusal(f"{manifest} doesn't hold a valid Deployment: {what}.") from None
    if not image.checked_here(settings):
        notes.append(_UNCHECKED)
    name = {"op": "test", "path": "/metadata/name", "value": settings.kubernetes_deployment}
    file = Path(str(settings.kubernetes_patch_file)).name
    listing = _LISTING.format(header=HEADER, file=file, name=settings.kubernetes_deployment)
    patch = yaml.safe_dump(found or [name], sort_keys=False, default_flow_style=None, width=120)
    return Overlay(listing + patch, tuple(notes))


def present(path: Path) -> str:
    """What the file holds now. One that isn't ours is never replaced."""
    found = path.read_text(errors="replace", encoding="utf-8-sig") if path.exists() else ""
    if found and not found.startswith(HEADER):
        raise Refusal(f"{path} exists, and this playbook didn't write it. Name another bi100_kubernetes_patch_file.")
    return found
