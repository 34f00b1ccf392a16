"""Which of the known faults a live server is free of, going by the files that it has loaded."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Collection, Mapping, Sequence

from .._base.procs import Process
from .._patching.faults import Fault
from .._patching.records import Contents
from .._patching.tree import Tree, content
from .node import Node

_IMPORT_DELAY = 0.1  # seconds after its start before which no server has read the engine's files


@dataclass(frozen=True)
class Known:
    known_faults: Sequence[Mapping[str, Any]] = ()  # those that the collection's patches mend


def needless_patches(node: Node, server: Process, patched: bool, besides: Collection[str]) -> set[str]:
    """Return the patches none of whose faults the server has, whoever mended them. Those `besides` aren't examined.

    A server that isn't `patched` is older than the node's patches, and has loaded the originals.
    """
    faults = [Fault.load(data) for data in node.settings.read(Known).known_faults if data["patch"] not in besides]
    ruled_out = set()
    suspected = set()
    for tree in node.plan.trees:
        of_package = [fault for fault in faults if fault.package == tree.install.package]
        paths = {path for fault in of_package for path in fault.paths()}
        loaded = _loaded(node, tree, server, patched, paths)
        for fault in of_package:
            if fault.is_ruled_out(loaded, tree.version):
                ruled_out.add(fault.patch)
            else:
                suspected.add(fault.patch)
    return ruled_out - suspected


def _loaded(node: Node, tree: Tree, server: Process, patched: bool, paths: Collection[str]) -> Contents:
    """Return the files as they were when the server started. One that has changed since is left out."""
    site = tree.install.site
    present = node.place.machine.read(f"{site}/{path}" for path in paths) if paths else {}
    loaded = {}
    for path in paths:
        if _is_older(f"{site}/{path}", server):
            loaded[path] = content(present[f"{site}/{path}"])
        elif not patched and path in tree.managed() and path not in (*tree.edited, *tree.lost):
            loaded[path] = content(tree.originals[path])
    return loaded


def _is_older(path: str, server: Process) -> bool:
    """Return whether a file, as the server sees it, was last changed before the server started."""
    try:
        changed = os.stat(f"/proc/{server.pid}/root{path}").st_ctime  # which `cp -p` and rsync can't set back
    except OSError:
        return False
    return changed < server.started_at() + _IMPORT_DELAY
