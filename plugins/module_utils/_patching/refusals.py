"""What shows that the node's state and its files have parted ways, so that going on would lose something."""

from __future__ import annotations

import contextlib
import json
from typing import Sequence

from .._base.disk import whole
from .._base.errors import Refusal
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from . import tree
from .manifest import ManifestEntry
from .records import Patch
from .tree import Tree, content

# By package. They are known here because a revert, or a step without a selection, brings no patch that names them.
STAMPS = {"vllm": ["vllm/bi100_prefill/stamp.json"], "flashinfer": ["flashinfer/sparse_stamp.json"]}


def check_manifest(store: Store) -> None:
    """Without it, the patched files would pass for originals, and the real ones would be deleted."""
    if not store.load("manifest") and not store.load("journal") and any(store.folder.glob("objects/*")):
        raise Refusal(
            f"{store.folder} holds saved originals, but its manifest.json is gone. Restore that file from a backup. Or "
            f"delete the package's folder, reinstall the package, and move {store.folder / 'objects'} away."
        )


def check_stamps(each: Tree, entry: ManifestEntry, store: Store) -> None:
    stamps = {*STAMPS.get(each.install.package, ()), *(patch.stamp for patch in each.patches if patch.stamp)}
    for path in sorted(stamps - entry.files.keys()):
        stamp, hint = content(each.found[path]), ""
        if stamp is None:
            continue
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            hint = f" (its stamp names {json.loads(whole(stamp))['runtime_dir'].rpartition('/')[0]})"
        raise Refusal(
            f"{each.install.root} was patched by this collection, but {store.folder} has no record of that. Set "
            f"bi100_state_dir to the folder that has{hint}. Or delete the package's folder and reinstall the package. "
            f"To take the patched files for the originals instead, delete {each.install.site}/{path}."
        )


def drift(each: Tree, stored: Sequence[Patch]) -> Refusal:
    touched = {patch.name: sorted(patch.written_paths().intersection(each.edited)) for patch in stored}
    changes = "".join(tree.diff(path, each.desired[path], content(each.found[path])) for path in each.edited)
    return Refusal(
        f"Someone edited {', '.join(each.edited)} in {each.install.site} by hand. Keep the edit as a patch with "
        f"capture.yml, or set bi100_force=true to save that copy and replace it.\n{changes[:20000]}",
        code=ErrorCode.HAND_EDITS,
        patches={
            name: {"state": "drifted", "reason": f"{', '.join(paths)} edited by hand"}
            for name, paths in touched.items()
            if paths
        },
        drift=each.edited,
    )
