"""Change files and the manifest together, or not at all.

We save the old contents, write a journal, replace the files, and write the manifest with the transaction's id. That
last write is the commit: if the journal's id isn't in the manifest, the next run undoes the transaction.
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
from .manifest import ManifestEntry, SavedFile
from .tree import Tree, content


@dataclass(frozen=True)
class TransactionJournal:
    """What a transaction is about to change, from which the next run can undo it."""

    transaction: str  # its random id, or empty if there is no journal
    files: Mapping[str, tuple[SavedFile | None, str | None]]  # by path: the old file, and the new contents' hash
    # Each install's `info` and `version` before the change. A half-installed wheel leaves its metadata unreliable.
    releases: Mapping[str, Mapping[str, str]]

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> TransactionJournal:
        changes = data.get("files", {})
        files = {path: (SavedFile.load(change["before"]), change["after"]) for path, change in changes.items()}
        return cls(data.get("transaction", ""), files, data.get("releases", {}))

    def dump(self) -> dict[str, Any]:
        files = {path: {"before": before, "after": after} for path, (before, after) in self.files.items()}
        return {**vars(self), "files": files}


def keep(store: Store, file: File | None) -> SavedFile | None:
    """Put a file's contents into the store, and return what it takes to bring the file back."""
    if file is None:
        return None
    return SavedFile(store.put(file.content), file.mode, file.uid, file.gid)


def begin(store: Store) -> None:
    """Write an empty manifest if there is none.

    This happens before any original is saved. So saved originals without a manifest always mean that it was lost.
    """
    if not store.load("manifest"):
        store.save("manifest", manifest.dump({}))


def commit(machine: Machine, store: Store, trees: Sequence[Tree], entries: Mapping[str, ManifestEntry]) -> None:
    """Write the trees' changes and the manifest. If a write fails, put the files back and refuse."""
    name = os.urandom(8).hex()
    before = {f"{tree.install.site}/{path}": file for tree in trees for path, file in tree.present.items()}
    after = {f"{tree.install.site}/{path}": file for tree in trees for path, file in tree.changes().items()}
    releases = {tree.install.root: {"info": tree.install.info, "version": tree.install.version} for tree in trees}
    try:
        files = {path: (keep(store, before[path]), digest(content(after[path]))) for path in after}
        store.save("journal", TransactionJournal(name, files, releases).dump())
        machine.write(after)
        store.save("manifest", {**manifest.dump(entries), "transaction": name})
    except OSError as error:
        with contextlib.suppress(OSError):  # if the undo fails too, the journal stays for a later run
            recover(machine, store)
            store.collect()
            raise cannot_write(error) from None
        raise
    store.remove("journal")
    store.collect()


def cannot_write(error: OSError) -> Refusal:
    return Refusal(f"Can't write: {explain(error)}")


def files_before(machine: Machine, store: Store, journal: TransactionJournal) -> dict[str, File | None]:
    """Return the files that an interrupted transaction replaced, as they were before it. Nothing is written."""
    if not journal.files or journal.transaction == store.load("manifest").get("transaction"):
        return {}
    present = machine.read(journal.files)
    files: dict[str, File | None] = {}
    for path, (saved, new_hash) in journal.files.items():
        if digest(content(present[path])) != new_hash:  # it is untouched, or was reinstalled since
            continue
        files[path] = File(store.get(saved.key), saved.mode, saved.uid, saved.gid) if saved else None
    return files


def recover(machine: Machine, store: Store) -> bool:
    """Undo a transaction that was interrupted before its commit, and return whether a journal was left."""
    journal = TransactionJournal.load(store.load("journal"))
    if not journal.transaction:
        return False
    machine.tidy(journal.files)
    machine.write(files_before(machine, store, journal))
    begin(store)
    store.remove("journal")
    return True
