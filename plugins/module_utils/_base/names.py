"""Names and words on which the controller and the node must agree."""

from __future__ import annotations

import re
from typing import Any, Mapping

from .errors import Refusal

STATE = "/var/lib/bi100"  # in a container or an image
RUNTIME = f"{STATE}/runtime"
PROGRAM = "/usr/local/bin/bi100"
PROGRAM_LABEL = "bi100.fleet.program"  # holds the version of the program's commands
# A .pth file for the site-packages of an image. At each start of Python, it puts the program's zip on the import path
# and imports `bi100_startup` from it.
STARTUP = "bi100.pth"
STARTUP_LINES = f"{PROGRAM}\nimport bi100_startup\n".encode()
SHARED_FOLDERS = (RUNTIME, f"{RUNTIME}/marks", f"{RUNTIME}/evidence")  # any user of an image may write in these
_NAMES = {"container": r"[A-Za-z0-9][A-Za-z0-9_.-]*", "image": r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*"}
UNREADABLE = {"run": "unreadable", "user": "", "controller": "", "pid": 0}  # stands for the holder of a damaged lock


def checked_name(kind: str, name: str) -> str:
    """Return the name of a `container` or an `image`, or refuse one that docker or podman could misread."""
    if not re.fullmatch(_NAMES[kind], name):
        raise Refusal(f"{name!r} is not a valid name for a {kind}.")
    return name


def held_message(holder: Mapping[str, Any]) -> str:
    """Return the message for a run that finds a node's lock held by another."""
    if holder["run"] == UNREADABLE["run"]:
        return "A node's rollout lock is damaged. If no rollout is running, run again with -e bi100_unlock=true."
    return (
        f"Rollout {holder['run']} holds the lock: {holder['user']} on {holder['controller']}, process {holder['pid']}. "
        "Wait for it, or if it has ended, run again with -e bi100_unlock=true."
    )
