"""The program `bi100` of a baked image: the node's own code and some settings, as a zip that Python runs."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping
from typing import Any

from ...module_utils._base.errors import Refusal
from .._inputs import authority
from .._inputs.specs import DEFAULTS, OPTIONS, PREFIX, ROOT
from . import catalog

# The inventory's values of these go into the image. None is secret, or belongs to one host.
BAKED = (
    *("python", "model", "probe_risky_kernels", "probe_budget", "compile_timeout", "run_timeout", "card_timeout"),
    *("expect_path", "request_timeout", "logprob_tolerance", "decode_limit", "gate_prompts", "same_answers"),
    *("load_timeout", "drain_timeout", "drain_policy"),
)
# A container's environment may override the baked settings. It may also set these others, which aren't baked because
# they are secret, or apply to one server or one start.
VARIABLES = (*BAKED, "api_key", "tls_ca", "tls_name", "probe_again", "accept", "accept_answers", "allow_open")

# Code for `python -c` that runs the program from standard input, with the arguments that follow. The zip is saved in
# /dev/shm, which is writable even in a container with a read-only root.
PIPED = (
    "import runpy, sys, tempfile\n"
    "with tempfile.NamedTemporaryFile(dir='/dev/shm') as file:\n"
    "    file.write(sys.stdin.buffer.read())\n"
    "    file.flush()\n"
    "    runpy.run_path(file.name, run_name='__main__')\n"
)
_PACKAGES = (
    "_base",
    "_patching",
    "_serving",
    "_probing",
    "_gate",
    "_measuring",
    "_balancers",
    "_places",
    "_steps",
    "_image",
)
_MAIN = b"from bi100._image.cli import main\n\nmain()\n"


def code(*packages: str) -> dict[str, bytes]:
    """Return these packages of the node's code, as members of the package `bi100`."""
    folder = ROOT / "plugins/module_utils"
    paths = sorted(path for package in packages for path in (folder / package).rglob("*.py"))
    return {"bi100/__init__.py": b"", **{f"bi100/{path.relative_to(folder)}": path.read_bytes() for path in paths}}


def zipped(members: Mapping[str, bytes]) -> bytes:
    """Return a zip of these files. The same input gives the same bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # with a fixed date
    return stream.getvalue()


def carried(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are built into the program.

    `values` has every setting: the inventory's value for those in `BAKED`, and else the default. `variables` has the
    type of each one that the container's environment may set.
    """
    values: dict[str, Any] = {name.removeprefix(PREFIX): value for name, value in DEFAULTS.items()}
    values.update({name: settings[PREFIX + name] for name in BAKED})
    values["tls_pem"] = authority.certificates(settings["bi100_tls_ca"])
    values["known_faults"] = catalog.FAULTS
    # Take only the VLLM_* variables that bi100_env has by default. The image sets its own paths, and any other variable
    # may be secret.
    usual: Any = DEFAULTS["bi100_env"]
    given = {name: settings["bi100_env"].get(name, usual[name]) for name in usual if name.startswith("VLLM_")}
    values["env"] = {name: str(value) for name, value in given.items() if value is not None}
    keys = ("type", "elements", "choices")
    specs = {name: {key: OPTIONS[PREFIX + name].get(key) for key in keys} for name in VARIABLES}
    return {"values": values, "variables": specs}


def build(settings: Mapping[str, Any]) -> bytes:
    """Return the program as an executable file. `settings` are a host's `bi100_` variables."""
    python = settings["bi100_python"]
    if not re.fullmatch(r"[\w./+@-]{1,100}", python):
        raise Refusal(f"bi100_python is {python!r}, which the first line of a program can't name.")
    members = code(*_PACKAGES)
    del members["bi100/_steps/entry.py"]  # only Ansible modules use it
    members["bi100/_image/settings.json"] = json.dumps(carried(settings), sort_keys=True).encode()
    members["bi100/_image/cards.txt"] = (ROOT / "files/engine/cards.py").read_bytes()
    for path in (ROOT / "files/bake/bi100_startup.py", ROOT / "files/patches/end_connections/bi100_connections.py"):
        members[path.name] = path.read_bytes()  # for the server's own Python
    interpreter = python if python.startswith("/") else f"/usr/bin/env -S {python}"
    return f"#!{interpreter} -IS\n".encode() + zipped({**members, "__main__.py": _MAIN})
