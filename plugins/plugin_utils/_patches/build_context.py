"""A folder from which any builder makes the patched image, with neither Ansible nor a network."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base import disk
from ...module_utils._base.errors import Refusal
from ...module_utils._base.names import STATE, checked_name
from .._inputs.specs import ROOT

HEADER = "# Written by bi100.fleet's bake.yml, which replaces it."
_PROGRAM, _WHEEL = "bi100-bake.pyz", "bi100-engine.whl"


def _program(request: Mapping[str, Any]) -> bytes:
    """The node's own patching code and the rendered patches, as a zip that Python runs."""
    code = ROOT / "plugins/module_utils"
    paths = sorted(path for package in ("_base", "_patching") for path in (code / package).rglob("*.py"))
    members = {f"bi100/{path.relative_to(code)}": path.read_bytes() for path in paths}
    members["bi100/__init__.py"] = b""
    members["bi100/request.json"] = json.dumps(request, sort_keys=True).encode()
    members["__main__.py"] = (ROOT / "files/bake/in_build.py").read_bytes()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # with a fixed date
    return stream.getvalue()


def files(
    settings: Mapping[str, Any], selection: Mapping[str, Any], user: str | None, generation: str | None
) -> dict[str, bytes]:
    """The generation is known only where the same image was just baked."""
    if user and not re.fullmatch(r"[\w.-]+(:[\w.-]+)?", user):
        raise Refusal(f"bi100_bake_user {user!r} is not a user's name or number.")
    uploads = {patch["wheel"]: f"{STATE}/{_WHEEL}" for patch in selection["patches"] if patch.get("wheel")}
    # Only what decides which install is imported: the rest may be secret.
    env = {name: str(value) for name, value in settings["bi100_service_env"].items() if name.startswith("PYTHON")}
    patches = [
        {**patch, "origin": f"{patch['name']}/patch.yml"} if "origin" in patch else patch
        for patch in selection["patches"]
    ]
    request = {
        "selection": {
            "patches": patches,
            "families": selection["families"],
            "remove": selection.get("remove", []),
            "uploads": uploads,
        },
        "env": env,
        "force": settings["bi100_force"],
    }
    copied = {_PROGRAM: _program(request)}
    if uploads:
        copied[_WHEEL] = Path(settings["bi100_engine_wheel"]).read_bytes()
    run = f"RUN {json.dumps([settings['bi100_python'], '-B', f'{STATE}/{_PROGRAM}'])}"
    names = ",".join(sorted(patch["name"] for patch in selection["patches"]))
    lines = [
        *(HEADER, f"ARG BASE={checked_name('image', settings['bi100_bake_base'])}", "FROM $BASE"),
        f"COPY {' '.join(copied)} {STATE}/",
        *(["USER 0", run, f"USER {user}"] if user else [run]),
        f'LABEL bi100.fleet.patches="{names}" bi100.fleet.generation="{generation or ""}"',
    ]
    return {"Dockerfile": "".join(f"{line}\n" for line in lines).encode(), **copied}


def write(folder: Path, wanted: Mapping[str, bytes], check_mode: bool) -> bool:
    """Returns whether anything differed."""
    found = {name: (folder / name).read_bytes() for name in wanted if (folder / name).exists()}
    if not found.get("Dockerfile", HEADER.encode()).startswith(HEADER.encode()):
        raise Refusal(f"{folder / 'Dockerfile'} is not one of ours. Choose another bi100_bake_context.")
    for name, data in wanted.items():
        if data != found.get(name) and not check_mode:
            disk.save(folder / name, data, 0o644)
    return found != wanted
