"""The change as a patch for Kustomize.

It is a JSON patch, because that can insert words in front of the site's command. A merge patch would have to copy the
whole command. So the patch holds none of the site's secrets, and a later change to the base's flags still takes effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base.errors import Refusal
from ...module_utils._base.text import first_few
from .._inputs import yaml_file
from .._rollout.state import Json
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
    """The text of the patch file, and notes for the user."""

    text: str
    notes: tuple[str, ...]


def _objects(documents: Sequence[Any]) -> Iterator[Json]:
    """Yield the Kubernetes objects in a manifest, including the items of a List."""
    for document in documents:
        if isinstance(document, dict):
            yield from document.get("items") or [document]


def _find_deployment(documents: Sequence[Any], settings: ClusterSettings) -> Json:
    """Return the one Deployment in the manifest that the settings name, or refuse."""
    name = settings.kubernetes_deployment
    namespace = settings.kubernetes_namespace
    deployments = [item for item in _objects(documents) if item.get("kind") == "Deployment"]
    named = [item for item in deployments if item["metadata"]["name"] == name]
    matches = named
    if namespace:
        matches = [item for item in named if item["metadata"].get("namespace", namespace) == namespace]
    if len(matches) > 1:
        raise Refusal(f"{settings.kubernetes_manifest} has several Deployments {name}. Set bi100_kubernetes_namespace.")
    if not matches:
        names = first_few([item["metadata"]["name"] for item in deployments]) or "none"
        where = f" in the namespace {namespace}" if named else ""
        raise Refusal(f"{settings.kubernetes_manifest} has no Deployment {name}{where}. It has: {names}.")
    return dict(matches[0])


def operations(old: Any, new: Any, path: str) -> Iterator[Json]:
    """Yield the operations of a JSON patch that turn `old` into `new` at `path`. A probe is replaced whole."""
    if old is new or old == new:
        return
    both_mappings = isinstance(old, dict) and isinstance(new, dict)
    both_lists = isinstance(old, list) and isinstance(new, list)
    if both_mappings and old.keys() <= new.keys() and not path.endswith("Probe"):
        for key, value in new.items():
            yield from operations(old.get(key), value, f"{path}/{key}")
    elif not both_lists or not old:
        yield {"op": "add", "path": path, "value": new}
    elif isinstance(old[0], dict):
        yield from _operations_on_named_items(old, new, path)
    else:
        yield from _operations_on_words(old, new, path)


def _operations_on_named_items(old: list[Json], new: list[Json], path: str) -> Iterator[Json]:
    """Yield the operations for a list such as `containers`.

    Items are addressed by index. A `test` of each one's name makes the patch fail if the base's order changes.
    """
    for index, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
        if old_item is new_item or old_item == new_item:
            continue
        yield {"op": "test", "path": f"{path}/{index}/name", "value": old_item["name"]}
        if old_item.keys() <= new_item.keys():
            yield from operations(old_item, new_item, f"{path}/{index}")
        else:
            yield {"op": "replace", "path": f"{path}/{index}", "value": new_item}
    for added in new[len(old) :]:
        yield {"op": "add", "path": f"{path}/-", "value": added}


def _operations_on_words(old: list[str], new: list[str], path: str) -> Iterator[Json]:
    """Yield the operations that replace the first words of a command, and keep the end that both commands share."""
    shared = min(len(old), len(new))
    while shared and old[-shared:] != new[-shared:]:
        shared -= 1
    for _ in range(len(old) - shared):
        yield {"op": "remove", "path": f"{path}/0"}
    for index, word in enumerate(new[: len(new) - shared]):
        yield {"op": "add", "path": f"{path}/{index}", "value": word}


def make(settings: ClusterSettings) -> Overlay:
    """Return the patch for the manifest. Refuse a spec that would also be refused in a cluster."""
    manifest = Path(str(settings.kubernetes_manifest))
    try:
        old = _find_deployment(yaml_file.load_all(manifest, _MAX_DEPTH), settings)["spec"]
        container = specs.server(old, settings.kubernetes_container)
        for part in ("command", "args"):
            words = container.get(part) or []
            if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
                raise Refusal(f"{manifest}: `{part}` must be a list of strings. Put numbers in quotes.")
        plan.check_spec(old, settings)
        notes = list(specs.cautions(old, container["name"], pods_are_known=False))
        changes = list(operations(old, specs.wanted(old, settings), "/spec"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        what = f"it lacks `{error.args[0]}`" if isinstance(error, KeyError) else "a field is empty or of the wrong type"
        raise Refusal(f"{manifest} doesn't hold a valid Deployment: {what}.") from None
    if not image.checked_here(settings):
        notes.append(_UNCHECKED)
    name_test = {"op": "test", "path": "/metadata/name", "value": settings.kubernetes_deployment}
    file = Path(str(settings.kubernetes_patch_file)).name
    listing = _LISTING.format(header=HEADER, file=file, name=settings.kubernetes_deployment)
    # With nothing to change, the patch only tests the name, so that it isn't empty.
    patch = yaml.safe_dump(changes or [name_test], sort_keys=False, default_flow_style=None, width=120)
    return Overlay(listing + patch, tuple(notes))


def present(path: Path) -> str:
    """Return what the patch file holds now. Refuse a file that isn't ours, so that it is never replaced."""
    text = path.read_text(errors="replace", encoding="utf-8-sig") if path.exists() else ""
    if text and not text.startswith(HEADER):
        raise Refusal(f"{path} exists, and this playbook didn't write it. Name another bi100_kubernetes_patch_file.")
    return text
