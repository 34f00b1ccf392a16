"""Find out what a user's patch script would change in the node's original files. The node itself isn't changed."""

from __future__ import annotations

import inspect
import json
import os
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from .._base import disk
from .._base.disk import Blob, Data, File
from .._base.errors import Refusal
from .._base.machine import Context, answer
from .._base.store import digest
from .._patching.installs import recorded_hashes
from .._patching.tree import Tree, content
from .._places.container import files
from . import script_watch
from .request import Result
from .target import Target

SECONDS = 1800


@dataclass(frozen=True)
class ScriptRequest:
    """What the action sends for capturing a script."""

    capture_script: str  # the script's path on the controller
    capture_ignore: Sequence[str]
    script_folder: str  # the path on this machine of a zip of the script's folder


def capture(node: Target) -> Result:
    """Return the `changes` by package, an `archive` of their files, and the paths that were written `outside` them."""
    script = node.settings.read(ScriptRequest)
    plan = node.patcher.unpatched()
    originals = {f"{tree.install.site}/{path}": file for tree in plan.trees for path, file in tree.changes().items()}
    watched = _run_watched(node, script, plan.trees, originals)
    name = os.path.basename(script.capture_script)
    output = watched["output"].splitlines()
    if watched["status"] is None:
        raise Refusal(f"{name} didn't end within {SECONDS // 60} minutes, so no patch was written.", remarks=output)
    if watched["status"]:
        raise Refusal(
            f"{name} failed with exit status {watched['status']}, so no patch was written. It has no network and no "
            "card, and of the controller's files only its own folder.",
            remarks=output,
        )
    changes = [_without_unchanged_files(node, originals, change) for change in watched["changes"]]
    if not any(change["differs"] for change in changes):
        raise Refusal(
            f"{name} changed no package, so no patch was written. If it had been run on this node by hand, capture on "
            "one that it hasn't touched, or capture this one's hand edits, without bi100_capture_script.",
            remarks=output,
            outside=watched["outside"],
        )
    changes = [change for change in changes if change["written"] or change["deleted"]]
    return {"changes": changes, "archive": watched["archive"], "outside": watched["outside"], "remarks": output}


def _run_watched(
    node: Target, script: ScriptRequest, trees: Sequence[Tree], originals: Mapping[str, File | None]
) -> Any:
    """Run the script on a throwaway copy of the node, and return what `script_watch` saw.

    The copy's patched files are first replaced with their `originals`.
    """
    interpreter = node.patcher.interpreter
    folder = disk.blob(script.script_folder)
    first = interpreter.first or interpreter.context.dir
    sites = [tree.install.site for tree in trees]
    # The copy checks these files' hashes, to be sure that it shows the node's install. If that is on a volume, the copy
    # would show the files beneath the mount instead.
    landmarks = node.place.machine.read(f"{tree.install.root}/__init__.py" for tree in trees)
    landmarks.update({f"{tree.install.site}/{tree.record}": tree.present.get(tree.record) for tree in trees})
    request = {
        "script": os.path.basename(script.capture_script),
        "folder": os.path.basename(os.path.dirname(script.capture_script)),
        "folder_bytes": len(folder),
        "seconds": SECONDS,
        "ignore": script.capture_ignore,
        "first": [first] if first in sites else [],
        "sites": sites,
        "landmarks": {path: digest(file.content) for path, file in landmarks.items() if file},
        "restorer": files.program(),
    }
    restoring = {"changes": {path: files.encoded(file) for path, file in originals.items()}}
    blobs = [file.content for file in originals.values() if file and isinstance(file.content, Blob)]
    parts: list[Data] = [f"{json.dumps(request)}\n".encode(), folder, f"{json.dumps(restoring)}\n".encode(), *blobs]
    command = [interpreter.python, "-B", "-c", inspect.getsource(script_watch)]
    as_root = Context(node.place.machine.environment(interpreter.context), user="0")
    with files.spooled(parts) as stdin:
        done = node.place.throwaway().run(command, as_root, stdin, timeout=SECONDS + 600)
    return answer(done, f"Can't capture {request['script']}")


def _without_unchanged_files(
    node: Target, originals: Mapping[str, File | None], change: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a package's change without the files that the script rewrote with their released, unchanged contents.

    Two keys are added. `differs` says whether the script changed anything. `earlier` lists the files that differ from
    the package's RECORD, but that the script didn't write.
    """
    result = {key: value for key, value in change.items() if key != "hashes"}
    if change["new_release"]:
        return {**result, "differs": True, "earlier": []}
    site = change["site"]
    hashes = change["hashes"]
    record = f"{change['info']}/RECORD"
    old = {**node.place.machine.read(f"{site}/{path}" for path in (record, *change["written"])), **originals}
    released = recorded_hashes(content(old[f"{site}/{record}"]))
    differing = {path for path in change["written"] if digest(content(old[f"{site}/{path}"])) != hashes[path]}
    unreleased = {path for path in hashes if released.get(path) not in (hashes[path], "")}
    return {
        **result,
        "written": sorted(differing | unreleased.intersection(change["written"])),
        "differs": bool(differing or change["deleted"]),
        "earlier": sorted(unreleased.difference(change["written"])) if released else [],
    }
