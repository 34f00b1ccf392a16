"""A folder from which any builder makes the patched image, with neither Ansible nor a network."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base import disk
from ...module_utils._base.errors import Refusal
from ...module_utils._base.names import PROGRAM_LABEL, STATE, checked_name
from .._inputs.specs import ROOT
from . import program

HEADER = "# Written by bi100.fleet's bake.yml, which replaces it."
_PROGRAM, _OBJECTS = "bi100-bake.pyz", "bi100-objects"


def _patcher(request: Mapping[str, Any], carried: bytes) -> bytes:
    """The node's own patching code, the rendered patches and the image's program, as a zip that Python runs."""
    members = program.code("_base", "_patching")
    members["bi100/request.json"] = json.dumps(request, sort_keys=True).encode()
    members["bi100/program"] = carried
    return program.zipped({**members, "__main__.py": (ROOT / "files/bake/in_build.py").read_bytes()})


def files(
    settings: Mapping[str, Any], selection: Mapping[str, Any], user: str | None, generation: str | None
) -> dict[str, disk.Data]:
    """The generation is known only where the same image was just baked."""
    if user and not re.fullmatch(r"[\w.-]+(:[\w.-]+)?", user):
        raise Refusal(f"bi100_bake_user {user!r} is not a user's name or number.")
    blobs = {key: each.blob(key) for key, each in selection["uploads"].items()}
    # Only what decides which install is imported: the rest may be secret.
    env = {name: str(value) for name, value in settings["bi100_service_env"].items() if name.startswith("PYTHON")}
    patches = [{**each, "origin": each.get("origin") and f"{each['name']}/patch.yml"} for each in selection["patches"]]
    sent = {"patches": patches, "families": selection["families"], "remove": selection.get("remove", [])}
    patcher = _patcher({"selection": sent, "env": env, "force": settings["bi100_force"]}, program.build(settings))
    run = f"RUN {json.dumps([settings['bi100_python'], '-B', f'{STATE}/{_PROGRAM}'])}"
    names = ",".join(sorted(patch["name"] for patch in selection["patches"]))
    lines = [
        *(HEADER, f"ARG BASE={checked_name('image', settings['bi100_bake_base'])}", "FROM $BASE"),
        f"COPY {_PROGRAM} {STATE}/",
        *([f"COPY {_OBJECTS} {STATE}/objects/"] if blobs else []),
        *(["USER 0", run, f"USER {user}"] if user else [run]),
        f'LABEL bi100.fleet.patches="{names}" bi100.fleet.generation="{generation or ""}" {PROGRAM_LABEL}="1"',
    ]
    objects = {f"{_OBJECTS}/{key}": blob for key, blob in blobs.items()}
    return {"Dockerfile": "".join(f"{line}\n" for line in lines).encode(), _PROGRAM: patcher, **objects}


def write(folder: Path, wanted: Mapping[str, disk.Data], check_mode: bool) -> bool:
    """Returns whether anything differed."""
    stale = {f"{_OBJECTS}/{path.name}" for path in folder.glob(f"{_OBJECTS}/{'[0-9a-f]' * 64}")} - wanted.keys()
    found = {name: disk.contents(folder / name) for name in wanted if (folder / name).exists()}
    if not disk.whole(found.get("Dockerfile", HEADER.encode())).startswith(HEADER.encode()):
        raise Refusal(f"{folder / 'Dockerfile'} is not one of ours. Choose another bi100_bake_context.")
    for name, data in wanted.items():
        if data != found.get(name) and not check_mode:
            disk.save(folder / name, data, 0o644)
    for name in () if check_mode else stale:
        (folder / name).unlink()
    return found != wanted or bool(stale)
