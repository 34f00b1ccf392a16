"""Find out which known engine faults a live server is free of, from the files that it has loaded."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Collection, Mapping, Sequence

from .._base.procs import Process
from .._patching.faults import Fault
from .._patching.records import Contents
from .._patching.tree import Tree, content
from .node import Node

_IMPORT_DELAY = 0.1  # seconds. No server reads the engine's files sooner than this after its start


@dataclass(frozen=True)
class Known:
    """What the action adds to the settings: the faults that the collection's patches fix."""

    known_faults: Sequence[Mapping[str, Any]] = ()  # each as a dumped `Fault`


def needless_patches(node: Node, server: Process, patched: bool, besides: Collection[str]) -> set[str]:
    """Return the patches that the server doesn't need, because it has none of the faults that they fix.

    The patches in `besides` aren't examined. `patched` is False for a server that started before the node's patches
    were applied, and so has loaded the original files.
    """
    faults = [Fault.load(data) for data in node.settings.read(Known).known_faults if data["patch"] not in besides]
    ruled_out = set()
    suspected = set()
    for tree in node.plan.trees:
        of_package = [fault for fault in faults if fault.package == tree.install.package]
        paths = {path for fault in of_package for path in fault.paths()}
        loaded = _files_at_server_start(node, tree, server, patched, paths)
        for fault in of_package:
            if fault.is_ruled_out(loaded, tree.version):
                ruled_out.add(fault.patch)
            else:
                suspected.add(fault.patch)
    return ruled_out - suspected


def _files_at_server_start(node: Node, tree: Tree, server: Process, patched: bool, paths: Collection[str]) -> Contents:
    """Return the files as they were when the server started.

    For a file that only our patches have changed since, that is the saved original. Any other changed file is left out.
    """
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
        changed = os.stat(f"/proc/{server.pid}/root{path}").st_ctime  # ctime, since `cp -p` and rsync set mtime back
    except OSError:
        return False
    return changed < server.started_at() + _IMPORT_DELAY
