"""Which patches exist, and which of them a host's settings select.

"Ours" are built into the collection, and "the site's" are the user's own, from bi100_patch_dirs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import ENGINE
from ...module_utils._patching.setting_lines import SettingLine
from .._inputs.specs import ROOT
from .._inputs.yaml_file import unknown
from . import discovery
from .discovery import AnyPatch
from .folder import PatchFolder
from .sources import Sources
from .wheel import PatchWheel

if TYPE_CHECKING:  # it imports Ansible, and patches must render without that for the node's and the engine's tests
    from .._inputs.settings import HostSettings

DEFAULT_PACKAGE = "vllm"

# Read on import, which Ansible does once, before it forks a worker for each task and host.
OURS = {path.parent.name: PatchFolder(path.parent) for path in sorted(ROOT.glob("files/patches/*/patch.yml"))}
DISTRIBUTIONS = {patch.package: patch.distribution for patch in OURS.values()}
# Patches that fit only some builds of vLLM. If selected by their family's name, they are skipped where they don't
# apply, rather than refused.
_CONDITIONAL = {name for name, patch in OURS.items() if patch.conditional and patch.package == DEFAULT_PACKAGE}
FAULTS = [fault for patch in OURS.values() for fault in patch.faults]


def _ignore(_: str) -> None:
    pass


def available(patch_dirs: Iterable[str], warn: Callable[[str], None] = _ignore) -> dict[str, AnyPatch]:
    """Return every patch by name: ours, then the site's in order.

    A site's patch takes the place of ours with the same name, in its family too.
    """
    return _merge_patches(_read(patch_dirs, warn).values())


def setting_lines(patch_dirs: Iterable[str]) -> list[SettingLine]:
    """Return the lines that hold a setting in any patch's templates.

    If the user's patch folders can't be read, return those of our patches alone: a rollback must work without them.
    """
    with contextlib.suppress(Refusal, OSError, ValueError):
        return _setting_lines(available(patch_dirs).values())
    return _setting_lines(OURS.values())


def _setting_lines(patches: Iterable[AnyPatch]) -> list[SettingLine]:
    return [line for patch in patches if isinstance(patch, PatchFolder) for line in patch.setting_lines()]


def secret_files(settings: HostSettings) -> dict[str, list[str]]:
    """Return the files that the user's templates render from a secret, each with the secret texts in it.

    Errors in the patch folders are ignored here, because a rollback must work without them. `select` reports them.
    """
    files = {}
    with contextlib.suppress(Refusal, OSError, ValueError):
        patches = chain.from_iterable(_read(settings["bi100_patch_dirs"], _ignore).values())
        folders = [patch for patch in patches if isinstance(patch, PatchFolder)]
        for dest, path in chain.from_iterable(folder.templates().items() for folder in folders):
            with contextlib.suppress(Refusal):  # a template that fails to render never reaches a node
                if secrets := settings.secrets_rendered_by(path):
                    files[dest] = secrets
    return files


def _read(patch_dirs: Iterable[str], warn: Callable[[str], None]) -> dict[str, list[AnyPatch]]:
    """Return the site's patches, by the folder that they are in."""
    folders = [str(folder) for folder in patch_dirs]
    if not all(map(str.strip, folders)):
        raise Refusal("bi100_patch_dirs has an empty name, as from a variable that isn't set.")
    return {folder: discovery.read(Path(folder), DISTRIBUTIONS, warn) for folder in folders}


def _merge_patches(folders: Iterable[list[AnyPatch]]) -> dict[str, AnyPatch]:
    """Return our patches and the user's, by name. Refuse two of the user's with the same name.

    A user's patch with the name of one of ours replaces it, and is changed to have its family.
    """
    site_patches: dict[str, AnyPatch] = {}
    for patch in chain.from_iterable(folders):
        first = site_patches.setdefault(patch.name, patch)
        if first is not patch:
            if isinstance(first, PatchWheel) and isinstance(patch, PatchWheel):
                raise Refusal(f"{first.origin} and {patch.origin} are both wheels of {patch.package}. Keep one.")
            raise Refusal(f"Two patches in bi100_patch_dirs are named {patch.name}. Rename one.")
        if patch.name in OURS:
            patch.family = OURS[patch.name].family
    return {**OURS, **site_patches}


def _expand(names: Iterable[str], patches: Mapping[str, AnyPatch]) -> set[str]:
    """Return the patches that these names stand for. A family's name stands for its members."""
    families = {patch.family for patch in patches.values()}
    expanded = set()
    for name in (name.strip() for name in names):
        if not name:
            continue
        if name in patches:
            expanded.add(name)
        elif name in families:
            expanded |= {member for member, patch in patches.items() if patch.family == name}
        else:
            raise Refusal(f"bi100_patches: {unknown('patch', name, {*patches, *families})}")
    return expanded


def _with_requirements(names: set[str], patches: Mapping[str, AnyPatch]) -> set[str]:
    """Return these patches and all that they require, directly or through others."""
    chosen = set(names)
    pending = list(names)
    while pending:
        patch = patches[pending.pop()]
        for required in patch.requires:
            if required not in patches:
                raise Refusal(f"{patch.name} requires an {unknown('patch', required, patches)}")
            if required not in chosen:
                chosen.add(required)
                pending.append(required)
    return chosen


def _defaults(
    names: Iterable[str] | None, named: set[str], scope: set[str], patches: Mapping[str, AnyPatch]
) -> set[str]:
    """Return the patches that are chosen by default. `names` is bi100_patches, and `named` what it expands to."""
    if names is None:
        return {name for name in scope if patches[name].package == DEFAULT_PACKAGE}
    named_by_family = named - {name.strip() for name in names}
    return named_by_family & _CONDITIONAL


def select(
    variables: Mapping[str, Any],
    family: str = "",
    warn: Callable[[str], None] = _ignore,
    sources: Sources | None = None,
    engine_wheel: str | None = None,
) -> dict[str, Any]:
    """Return the data of a `Selection`: for one `family` of patches, or without one, for the node's whole set.

    Its `uploads` are files on the controller.
    """
    sources = sources or Sources()
    names = variables["bi100_patches"]
    absent = variables["bi100_patch_state"] == "absent"
    no_patches = {"patches": [], "families": [family] if family else None}
    if absent and names is None:
        return no_patches  # a revert needs no patch files
    if names and not any(map(str.strip, names)):
        raise Refusal("bi100_patches has only an empty name, as from a variable that isn't set.")
    folders = _read(variables["bi100_patch_dirs"], warn)
    patches = _merge_patches(folders.values())
    scope = _expand([family], patches) if family else set(patches)
    named = _expand(names or (), patches) & scope
    if absent:
        return {"patches": [], "families": [], "remove": sorted(named)}

    if engine_wheel and not family:
        wheel = PatchWheel(Path(engine_wheel), ENGINE)
        patches[wheel.name] = wheel
        scope.add(wheel.name)

    from_site = {name for name, patch in patches.items() if patch is not OURS.get(name)}
    defaults = _defaults(names, named, scope, patches)
    chosen = defaults | named | (scope & from_site)
    if family and names is None:
        chosen |= scope

    # Where a patch doesn't apply, an optional one is left out, and a mandatory one is refused.
    optional = (defaults - from_site) | {name for name in chosen & from_site if patches[name].optional}
    mandatory = chosen - optional
    chosen = _with_requirements(chosen, patches)

    rendered = []
    for name, patch in patches.items():
        if name in chosen:
            origin = {"origin": patch.origin} if name in from_site else {}
            rendered.append({**patch.render(variables, sources), "asked": name in mandatory, **origin})
    empty = [folder for folder, its_patches in folders.items() if not its_patches]
    return {**no_patches, "patches": rendered, "faults": FAULTS, "empty_dirs": empty, "uploads": sources.uploads}
