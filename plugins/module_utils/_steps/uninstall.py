"""Remove what we keep on a node, once it is back as it was found."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from .._base.disk import UNFINISHED
from .._base.errors import Refusal
from .._base.names import RUNTIME, held_message
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from .._patching import manifest
from .._serving.releases import Releases
from .._serving.service import RunningRecord
from .node import Node
from .progress import Progress

_SHARED = ("journal.json", "leftovers.json", "manifest.json", "objects", "runtime", "image")  # the state's own entries


def uninstall(node: Node, check_mode: bool) -> dict[str, Any]:
    """Only what is known to be ours goes, since bi100_state_dir may name a folder that holds more."""
    store, server = node.place.store, node.store
    held = Progress(node).holder()
    if held and held["run"] != node.call.run:
        raise Refusal(held_message(held), code=ErrorCode.LOCKED)
    alone = not [each for each in store.folder.glob("servers/*") if each != server.folder]
    found = [each for each in (server.folder, *(store.folder / name for name in _SHARED if alone)) if each.exists()]
    if check_mode or not found:
        return {"changed": bool(found), "removed": list(map(str, found))}
    remarks = _remarks(node)
    releases = Releases.read(server)
    launches = [node.declared, RunningRecord.read(server).launch, *(each.launch for each in releases.good)]
    with store.locked():
        for launch in {(each.manager, each.unit): each for each in launches if each}.values():
            node.place.service(launch).manager.remove()
        _remove(server.folder)
        remarks += _remove_shared(store)
    above = [*store.folder.parents][:2] if node.declared.container else []  # `containers`, and the state folder
    for folder in (store.folder / "servers", store.folder, *above):
        with contextlib.suppress(OSError):
            folder.rmdir()
    return {"changed": True, "removed": [str(each) for each in found if not each.exists()], "remarks": remarks}


def _remarks(node: Node) -> list[str]:
    process, edits = node.running().process, node.place.store.folder / "hand-edits"
    remarks = [f"{edits} stays: it holds your own edits, which bi100_force replaced."] if edits.exists() else []
    log = os.path.realpath(f"/proc/{process.pid}/fd/1") if process else ""
    if log.startswith((f"{node.store.folder}/", f"{RUNTIME}/logs/")):
        remarks.append("A server's log was in the state folder, and is gone. Restart it your own way to get one.")
    return remarks


def _remove_shared(store: Store) -> list[str]:
    """The last server to leave takes what they shared, unless that holds the originals of a file still patched."""
    if any(store.folder.glob("servers/*")):
        return [f"{store.folder} stays for as long as another server uses it."]
    patched = [root for root, entry in manifest.entries(store).items() if entry.files]
    if patched:
        return [f"{store.folder} stays, since {patched[0]} is still patched. Uninstall with that one's bi100_python."]
    for name in _SHARED:
        _remove(store.folder / name)
    for unfinished in store.folder.glob(f".*{UNFINISHED}"):  # from a run that was killed
        unfinished.unlink()
    return []


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
