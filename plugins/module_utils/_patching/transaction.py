"""Change files and the manifest together, or not at all.

The order is: old contents, journal, files, manifest. The manifest is the commit, so a journal that it doesn't name is
undone by the next run.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any, Mapping, Optional

from .._base.disk import File
from .._base.errors import Refusal, explain
from .._base.machine import Machine
from .._base.store import Store, digest

Files = Mapping[str, Optional[File]]


def content(file: File | None) -> bytes | None:
    return file.data if file else None


def keep(store: Store, file: File | None) -> list[Any] | None:
    """Save a file's contents, and describe it as the journal and the manifest do."""
    return [store.put(file.data), file.mode, file.uid, file.gid] if file else None


def commit(
    machine: Machine, store: Store, before: Files, after: Files, manifest: dict[str, Any], releases: Mapping[str, Any]
) -> None:
    """`releases` says what was installed, which a half-written wheel would hide from `interrupted_releases`."""
    name = os.urandom(8).hex()
    try:
        files = {path: {"before": keep(store, before[path]), "after": digest(content(after[path]))} for path in after}
        store.save("journal", {"transaction": name, "files": files, "releases": releases})
        machine.write(after)
        store.save("manifest", {**manifest, "transaction": name})
    except OSError as error:
        with contextlib.suppress(OSError):  # the journal stays, for a run that has room
            recover(machine, store)
            store.collect()
            raise cannot_write(error) from None
        raise
    store.remove("journal")
    store.collect()


def cannot_write(error: OSError) -> Refusal:
    return Refusal(f"Can't write: {explain(error)}")


def interrupted_releases(store: Store) -> Mapping[str, Any]:
    return dict(store.load("journal").get("releases", {}))


def undo(machine: Machine, store: Store) -> dict[str, File | None]:
    """The files that an interrupted transaction replaced, as they were before it."""
    journal = store.load("journal")
    if not journal or journal["transaction"] == store.load("manifest").get("transaction"):
        return {}
    now = machine.read(journal["files"])
    return {
        path: entry["before"] and File(store.get(entry["before"][0]), *entry["before"][1:])
        for path, entry in journal["files"].items()
        if digest(content(now[path])) == entry["after"]  # anything else is untouched, or was reinstalled since
    }


def recover(machine: Machine, store: Store) -> bool:
    journal = store.load("journal")
    if journal:
        machine.tidy(journal["files"])
        machine.write(undo(machine, store))
        store.remove("journal")
    return bool(journal)
