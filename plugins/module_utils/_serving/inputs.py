"""The files that a command reads its settings from: a `--config` file, or a wrapper script. They are the site's own."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Mapping

from .._base import disk
from .._base.machine import Machine, account
from .._base.store import Store, digest
from . import command
from .facts import hashes
from .launch import Launch
from .releases import Releases


def scripts(machine: Machine, launch: Launch) -> dict[str, bytes]:
    names = (command.script(each) for each in (launch.server_command, launch.start_command))
    with contextlib.suppress(OSError):  # running it will name the cause
        files = machine.read([launch.context().path(name) for name in names if name])
        return {path: file.data for path, file in files.items() if file and b"\0" not in file.data}
    return {}


def port_in(texts: Mapping[str, bytes]) -> int | None:
    """Where to look for a wrapper's server before we have seen its command."""
    found = re.findall(rb"(?m)^[^#\n]*--port[= ]+[\"']?(\d+)", b"\n".join(texts.values()))
    return int(found[-1]) if found else None


def _copy(store: Store, path: str, key: str | None) -> Path:
    return store.folder / "inputs" / f"{str(key)[:12]}-{os.path.basename(path)}"


def save(machine: Machine, store: Store, launch: Launch) -> None:
    """Keep a copy of each for as long as a release names it."""
    releases = Releases.read(store)
    launches = [launch, *(each.launch for each in (*releases.good, releases.undo) if each)]
    named = {_copy(store, *entry) for each in launches if each for entry in each.files.items()}
    for path in set(store.folder.glob("inputs/*")) - named - set(map(Path, launch.files)):
        path.unlink()
    for name, file in machine.read(launch.files).items():
        if file and Path(name).parent != store.folder / "inputs":
            disk.save(_copy(store, name, digest(file.data)), file.data)


def with_old_config(machine: Machine, store: Store, kept: Launch) -> Launch:
    """Read our copy of a `--config` file that has been edited since. A script may depend on where it lies."""
    found = command.position(kept.command, "--config")
    path = kept.context().path(found[1]) if found else ""
    copy = _copy(store, path, kept.files.get(path))
    if not found or not copy.exists() or hashes(machine, [path])[path] == kept.files[path]:
        return kept
    words = list(kept.command)
    words[found[0]] = ["--config", str(copy)]
    return replace(
        kept, command=words, files={str(copy) if each == path else each: key for each, key in kept.files.items()}
    )


def lend(store: Store, launch: Launch) -> None:
    """Let the service's user read the copies that its launch names."""
    for path in launch.files:
        if Path(path).parent == store.folder / "inputs":
            os.chown(path, account(launch.user).pw_uid, -1)


def not_restored(store: Store, then: Launch, now: Launch) -> list[str]:
    return [
        f"{path} has changed since that release, and a rollback can't bring it back. "
        f"Its old contents are in {_copy(store, path, key)}."
        for path, key in then.files.items()
        if now.files[path] != key
    ]
