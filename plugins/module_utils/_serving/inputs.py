"""The site's files from which a server gets its settings: a `--config` file, or a wrapper script.

We keep a copy of each for every release, since the site may edit them later.
"""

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
    """Return the contents of the wrapper scripts that a launch runs, by their paths. Binaries are left out."""
    names = (command.script(words) for words in (launch.server_command, launch.start_command))
    with contextlib.suppress(OSError):  # an unreadable script gives its error later, when it is run
        files = machine.read([launch.context().path(name) for name in names if name])
        return {path: file.data for path, file in files.items() if file and b"\0" not in file.data}
    return {}


def port_in(texts: Mapping[str, bytes]) -> int | None:
    """Return the last --port in these scripts. It is our guess at a wrapper's port until we have seen its server."""
    ports = re.findall(rb"(?m)^[^#\n]*--port[= ]+[\"']?(\d+)", b"\n".join(texts.values()))
    return int(ports[-1]) if ports else None


def _copy_path(store: Store, path: str, key: str | None) -> Path:
    """Return the path of our copy of a file with that hash."""
    return store.folder / "inputs" / f"{str(key)[:12]}-{os.path.basename(path)}"


def save(machine: Machine, store: Store, launch: Launch) -> None:
    """Keep a copy of each file that the launch reads, and remove the copies that no release names any more."""
    releases = Releases.read(store)
    launches = [launch]
    for release in (*releases.good, releases.undo):
        if release and release.launch:
            launches.append(release.launch)
    needed = {_copy_path(store, path, key) for kept in launches for path, key in kept.files.items()}
    needed.update(Path(path) for path in launch.files)
    for copy in set(store.folder.glob("inputs/*")) - needed:
        copy.unlink()
    for name, file in machine.read(launch.files).items():
        if file and Path(name).parent != store.folder / "inputs":
            disk.save(_copy_path(store, name, digest(file.data)), file.data)


def with_old_config(machine: Machine, store: Store, kept: Launch) -> Launch:
    """Return an earlier release's launch, changed to read our copy of its `--config` file if the site has edited that.

    A wrapper script is never swapped for our copy, since a script may depend on its own location.
    """
    given = command.position(kept.command, "--config")
    if not given:
        return kept
    where, name = given
    path = kept.context().path(name)
    copy = _copy_path(store, path, kept.files.get(path))
    if not copy.exists() or hashes(machine, [path])[path] == kept.files[path]:
        return kept
    words = list(kept.command)
    words[where] = ["--config", str(copy)]
    files = {(str(copy) if file == path else file): key for file, key in kept.files.items()}
    return replace(kept, command=words, files=files)


def lend(store: Store, launch: Launch) -> None:
    """Make the service's user the owner of our copies that the launch names, so that the server can read them."""
    for path in launch.files:
        if Path(path).parent == store.folder / "inputs":
            os.chown(path, account(launch.user).pw_uid, -1)


def not_restored(store: Store, then: Launch, now: Launch) -> list[str]:
    """Return a sentence on each file that has changed since a release, and that a rollback can't bring back."""
    return [
        f"{path} has changed since that release, and a rollback can't bring it back. "
        f"Its old contents are in {_copy_path(store, path, key)}."
        for path, key in then.files.items()
        if now.files[path] != key
    ]
