"""Change files and the manifest together, or not at all.

The order is: old contents, journal, files, manifest. The manifest is the commit, so a journal that it doesn't name is
undone by the next run.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from .._base.disk import File
from .._base.errors import Refusal, explain
from .._base.machine import Machine
from .._base.store import Store, digest
from . import manifest
from .manifest import ManifestEntry, Saved
from .tree import Tree, content


@dataclass(frozen=True)
class Journal:
    transaction: str
    files: Mapping[str, tuple[Saved | None, str | None]]  # each one as it was, and the hash that it gets
    releases: Mapping[str, Mapping[str, str]]  # each root's `info` and `version`, which a half-written wheel would hide

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Journal:
        files = {path: (manifest.saved(each["before"]), each["after"]) for path, each in data.get("files", {}).items()}
        return cls(data.get("transaction", ""), files, data.get("releases", {}))

    def dump(self) -> dict[str, Any]:
        return {**vars(self), "files": {path: {"before": was, "after": key} for path, (was, key) in self.files.items()}}


def keep(store: Store, file: File | None) -> Saved | None:
    return Saved(store.put(file.content), file.mode, file.uid, file.gid) if file else None


def begin(store: Store) -> None:
    """Before anything is saved, so that originals without a manifest always mean that it was lost."""
    if not store.load("manifest"):
        store.save("manifest", manifest.dump({}))


def commit(machine: Machine, store: Store, trees: Sequence[Tree], entries: Mapping[str, ManifestEntry]) -> None:
    name = os.urandom(8).hex()
    before = {f"{each.install.site}/{path}": file for each in trees for path, file in each.found.items()}
    after = {f"{each.install.site}/{path}": file for each in trees for path, file in each.changes().items()}
    releases = {each.install.root: {"info": each.install.info, "version": each.install.version} for each in trees}
    try:
        files = {path: (keep(store, before[path]), digest(content(after[path]))) for path in after}
        store.save("journal", Journal(name, files, releases).dump())
        machine.write(after)
        store.save("manifest", {**manifest.dump(entries), "transaction": name})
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


def undo(machine: Machine, store: Store, journal: Journal) -> dict[str, File | None]:
    """The files that an interrupted transaction replaced, as they were before it."""
    if not journal.files or journal.transaction == store.load("manifest").get("transaction"):
        return {}
    now = machine.read(journal.files)
    return {
        path: was and File(store.get(was.key), was.mode, was.uid, was.gid)
        for path, (was, key) in journal.files.items()
        if digest(content(now[path])) == key  # anything else is untouched, or was reinstalled since
    }


def recover(machine: Machine, store: Store) -> bool:
    journal = Journal.load(store.load("journal"))
    if journal.transaction:
        machine.tidy(journal.files)
        machine.write(undo(machine, store, journal))
        begin(store)
        store.remove("journal")
    return bool(journal.transaction)
