"""Write what was changed in a node's package as a patch folder."""

from __future__ import annotations

import base64
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base.errors import Refusal
from ...module_utils._patching import versions
from ...module_utils._patching.records import SITE, is_inside
from .folder import FORMAT, PatchFolder


def write(folder: Path, package: str, description: str, hand_edits: Mapping[str, Any]) -> dict[str, Any]:
    """Write a node's hand edits as a patch folder, and return the rendered patch.

    The folder is built under a temporary name, and renamed only once it has been read back without an error.
    `hand_edits` is what `capture.hand_edits` returns.
    """
    for path in hand_edits["files"]:
        if not is_inside(path, package):
            raise Refusal(f"The node names {path}, which is outside the package {package}.")
    contents = {f"files/{path}": data for path, data in hand_edits["files"].items() if data is not None}
    files: list[dict[str, Any]] = [{"src": f"files/{package}", "dest": package, "verbatim": True}] if contents else []
    files += [{"dest": path, "delete": True} for path, data in hand_edits["files"].items() if data is None]
    if hand_edits.get("diff"):
        contents["edits.diff"] = hand_edits["diff"]
    document = {
        "format": int(FORMAT),
        "description": description,
        "package": package,
        "distribution": hand_edits["distribution"],
        "versions": f"=={versions.release(hand_edits['version'])}",
        "requires": hand_edits.get("requires"),
        "files": files,
        "diff": hand_edits.get("diff") and "edits.diff",
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        for name, data in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(base64.b64decode(data))
        for path in set(hand_edits["executable"]) & set(hand_edits["files"]):
            (draft / "files" / path).chmod(0o755)
        given = {key: value for key, value in document.items() if value}
        (draft / "patch.yml").write_text(yaml.safe_dump(given, sort_keys=False))
        patch = PatchFolder(draft, SITE).render({})
        draft.rename(folder)
    return patch
