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

# The entries of the state folder that all servers of a machine share.
_SHARED = ("journal.json", "leftovers.json", "manifest.json", "objects", "runtime", "image")


def uninstall(node: Node, check_mode: bool) -> dict[str, Any]:
    """Remove the node's state, and the units that we wrote.

    Only entries that we know to be ours are removed, since bi100_state_dir may name a folder that holds other files.
    """
    store = node.place.store
    server_store = node.store
    lock = Progress(node).lock_owner()
    if lock and lock["run"] != node.call.run:
        raise Refusal(held_message(lock), code=ErrorCode.LOCKED)
    ours = [server_store.folder]
    if all(folder == server_store.folder for folder in store.folder.glob("servers/*")):
        ours += [store.folder / name for name in _SHARED]
    present = [path for path in ours if path.exists()]
    if check_mode or not present:
        return {"changed": bool(present), "removed": [str(path) for path in present]}
    remarks = _remarks(node)
    releases = Releases.read(server_store)
    launches = [node.declared, RunningRecord.read(server_store).launch, *(release.launch for release in releases.good)]
    one_for_each_unit = {(launch.manager, launch.unit): launch for launch in launches if launch}
    with store.locked():
        for launch in one_for_each_unit.values():
            node.place.service(launch).manager.remove()
        _remove(server_store.folder)
        remarks += _remove_shared(store)
    above = list(store.folder.parents)[:2] if node.declared.container else []  # `containers`, and the state folder
    for folder in (store.folder / "servers", store.folder, *above):
        with contextlib.suppress(OSError):  # it isn't empty
            folder.rmdir()
    return {"changed": True, "removed": [str(path) for path in present if not path.exists()], "remarks": remarks}


def _remarks(node: Node) -> list[str]:
    """Return what the operator should know of the files that stay, and of a log that goes."""
    process = node.running().process
    edits = node.place.store.folder / "hand-edits"
    remarks = [f"{edits} stays: it holds your own edits, which bi100_force replaced."] if edits.exists() else []
    log = os.path.realpath(f"/proc/{process.pid}/fd/1") if process else ""
    if log.startswith((f"{node.store.folder}/", f"{RUNTIME}/logs/")):
        remarks.append("A server's log was in the state folder, and is gone. Restart it your own way to get one.")
    return remarks


def _remove_shared(store: Store) -> list[str]:
    """Remove the state that the machine's servers share. Return a remark if it must stay.

    It stays while another server uses it, or while it holds the original of a file that is still patched.
    """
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
