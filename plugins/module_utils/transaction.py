"""Change files and the manifest together, or not at all.

The order is: old contents, journal, files, manifest. The manifest is the commit, so a journal that it doesn't name is
undone by the next run.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any, Mapping, Optional

from .disk import File
from .errors import Refusal
from .machine import Machine
from .store import Store, digest

Files = Mapping[str, Optional[File]]


def content(file: File | None) -> bytes | None:
    return file.data if file else None


def commit(machine: Machine, store: Store, before: Files, after: Files, manifest: dict[str, Any]) -> None:
    name = os.urandom(8).hex()
    journal = {
        path: {"before": old and [store.put(old.data), old.mode, old.uid, old.gid], "after": digest(content(new))}
        for path, new in after.items()
        for old in [before[path]]
    }
    store.save("journal", {"transaction": name, "files": journal})
    try:
        machine.write(after)
        store.save("manifest", {**manifest, "transaction": name})
    except OSError as error:
        with contextlib.suppress(OSError):  # the journal stays, for a run that has room
            recover(machine, store)
            raise Refusal(f"Can't write: {error}.") from None
        raise
    store.remove("journal")
    store.collect()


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
