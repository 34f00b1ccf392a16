"""Refuse to patch where that would lose something: the original files, a hand edit, or the user's patches."""

from __future__ import annotations

import contextlib
import json
from typing import Sequence

from .._base.disk import whole
from .._base.errors import Refusal
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from .manifest import ManifestEntry
from .records import SITE, Patch
from .tree import Tree, content, diff

# The stamp files of our patches, by package. Finding one proves that we have patched the install. They are listed here
# because a revert, or a step without a selection, carries no patch that names them.
STAMPS = {"vllm": ["vllm/bi100_prefill/stamp.json"], "flashinfer": ["flashinfer/sparse_stamp.json"]}


def check_manifest(store: Store) -> None:
    """Refuse a state folder that has saved originals but no manifest.

    Without the manifest, the patched files would be taken for originals, and the saved ones would be deleted.
    """
    if not store.load("manifest") and not store.load("journal") and any(store.folder.glob("objects/*")):
        raise Refusal(
            f"{store.folder} holds saved originals, but its manifest.json is gone. Restore that file from a backup. Or "
            f"delete the package's folder, reinstall the package, and move {store.folder / 'objects'} away."
        )


def check_stamps(tree: Tree, entry: ManifestEntry, store: Store) -> None:
    """Refuse an install that has one of our stamp files, if this state folder has no record of writing it.

    Its files were patched with another state folder, and would wrongly be taken for originals.
    """
    stamps = {patch.stamp for patch in tree.patches if patch.stamp}
    stamps.update(STAMPS.get(tree.install.package, ()))
    for path in sorted(stamps - entry.files.keys()):
        stamp = content(tree.present[path])
        if stamp is None:
            continue
        hint = ""
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            state_dir = json.loads(whole(stamp))["runtime_dir"].rpartition("/")[0]
            hint = f" (its stamp names {state_dir})"
        raise Refusal(
            f"{tree.install.root} was patched by this collection, but {store.folder} has no record of that. Set "
            f"bi100_state_dir to the folder that has{hint}. Or delete the package's folder and reinstall the package. "
            f"To take the patched files for the originals instead, delete {tree.install.site}/{path}."
        )


def check_empty_dirs(empty_dirs: Sequence[str], stored: Sequence[Patch], selected: Sequence[Patch]) -> None:
    """Refuse to drop patches of the site while one of its patch folders is empty, which may be an accident."""
    dropped = {patch.name for patch in stored if patch.family == SITE} - {patch.name for patch in selected}
    if dropped and empty_dirs:
        raise Refusal(
            f"{empty_dirs[0]} holds no patches, and this node would lose {', '.join(sorted(dropped))}. "
            "If you mean that, take the folder out of bi100_patch_dirs."
        )


def drift(tree: Tree, stored: Sequence[Patch]) -> Refusal:
    """Return the refusal for a tree whose managed files were edited by hand, with their diff."""
    statuses = {}
    for patch in stored:
        if paths := sorted(patch.written_paths().intersection(tree.edited)):
            statuses[patch.name] = {"state": "drifted", "reason": f"{', '.join(paths)} edited by hand"}
    changes = "".join(diff(path, tree.desired[path], content(tree.present[path])) for path in tree.edited)
    return Refusal(
        f"Someone edited {', '.join(tree.edited)} in {tree.install.site} by hand. Keep the edit as a patch with "
        f"capture.yml, or set bi100_force=true to save that copy and replace it.\n{changes[:20000]}",
        code=ErrorCode.HAND_EDITS,
        patches=statuses,
        drift=tree.edited,
    )
