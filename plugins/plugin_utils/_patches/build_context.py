"""Write a Docker build context, from which any image builder makes the patched image without Ansible or a network."""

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
_PROGRAM = "bi100-bake.pyz"
_OBJECTS = "bi100-objects"


def _patcher(request: Mapping[str, Any], image_program: bytes) -> bytes:
    """Return the runnable zip that patches the image during its build.

    It holds the node's patching code, the rendered patches, and the program `bi100` that it installs in the image.
    """
    members = program.code("_base", "_patching")
    members["bi100/request.json"] = json.dumps(request, sort_keys=True).encode()
    members["bi100/program"] = image_program
    return program.zipped({**members, "__main__.py": (ROOT / "files/bake/in_build.py").read_bytes()})


def _request(settings: Mapping[str, Any], selection: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the patcher is asked to do during the build, without any path of the controller."""
    # Only the PYTHON* variables, which decide which install is imported. The others may be secret.
    env = {name: str(value) for name, value in settings["bi100_service_env"].items() if name.startswith("PYTHON")}
    patches = []
    for patch in selection["patches"]:
        origin = f"{patch['name']}/patch.yml" if patch.get("origin") else None
        patches.append({**patch, "origin": origin})
    sent = {"patches": patches, "families": selection["families"], "remove": selection.get("remove", [])}
    return {"selection": sent, "env": env, "force": settings["bi100_force"]}


def _dockerfile(
    settings: Mapping[str, Any], selection: Mapping[str, Any], user: str | None, generation: str | None
) -> str:
    """Return a Dockerfile that patches the base image as root, and labels it with its patches and generation."""
    base = checked_name("image", settings["bi100_bake_base"])
    lines = [HEADER, f"ARG BASE={base}", "FROM $BASE", f"COPY {_PROGRAM} {STATE}/"]
    if selection["uploads"]:
        lines.append(f"COPY {_OBJECTS} {STATE}/objects/")
    run = f"RUN {json.dumps([settings['bi100_python'], '-B', f'{STATE}/{_PROGRAM}'])}"
    lines += ["USER 0", run, f"USER {user}"] if user else [run]
    names = ",".join(sorted(patch["name"] for patch in selection["patches"]))
    lines.append(f'LABEL bi100.fleet.patches="{names}" bi100.fleet.generation="{generation or ""}" {PROGRAM_LABEL}="1"')
    return "".join(f"{line}\n" for line in lines)


def files(
    settings: Mapping[str, Any], selection: Mapping[str, Any], user: str | None, generation: str | None
) -> dict[str, disk.Data]:
    """Return the build context's files, by name.

    `generation`, the hash of the patched files, is for a label. It is None unless the same image was just baked.
    """
    if user and not re.fullmatch(r"[\w.-]+(:[\w.-]+)?", user):
        raise Refusal(f"bi100_bake_user {user!r} is not a user's name or number.")
    objects = {f"{_OBJECTS}/{key}": upload.blob(key) for key, upload in selection["uploads"].items()}
    patcher = _patcher(_request(settings, selection), program.build(settings))
    dockerfile = _dockerfile(settings, selection, user, generation)
    return {"Dockerfile": dockerfile.encode(), _PROGRAM: patcher, **objects}


def write(folder: Path, wanted: Mapping[str, disk.Data], check_mode: bool) -> bool:
    """Bring the folder up to date, and return whether anything differed. With `check_mode`, write nothing.

    Large files that are no longer wanted are deleted. Refuse to overwrite a Dockerfile that we didn't write.
    """
    any_hash = "[0-9a-f]" * 64
    stale = {f"{_OBJECTS}/{path.name}" for path in folder.glob(f"{_OBJECTS}/{any_hash}")} - wanted.keys()
    present = {name: disk.contents(folder / name) for name in wanted if (folder / name).exists()}
    if "Dockerfile" in present and not disk.whole(present["Dockerfile"]).startswith(HEADER.encode()):
        raise Refusal(f"{folder / 'Dockerfile'} is not one of ours. Choose another bi100_bake_context.")
    if not check_mode:
        for name, data in wanted.items():
            if data != present.get(name):
                disk.save(folder / name, data, 0o644)
        for name in stale:
            (folder / name).unlink()
    return present != wanted or bool(stale)
