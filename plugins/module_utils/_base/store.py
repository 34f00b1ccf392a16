"""A node's state folder: versioned JSON documents, and contents kept under their hash."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, Iterator

from . import disk, formats
from .disk import Blob, Data
from .errors import Refusal


def digest(data: Data | None) -> str | None:
    """Return the SHA-256 of contents, or None for no file."""
    if isinstance(data, Blob):
        return data.key
    return None if data is None else hashlib.sha256(data).hexdigest()


def fingerprint(value: object) -> str:
    """Return a short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Store:
    """A folder of JSON documents, and of file contents that are stored in `objects/` under their SHA-256.

    A document's name is also its kind in `formats`, unless `kind` gives one for the whole folder.
    """

    def __init__(self, folder: str | Path, kind: str = "") -> None:
        self.folder = Path(folder)
        self._kind = kind
        self._blobs: dict[tuple[object, ...], Blob] = {}  # so that a large copy is hashed once

    def load(self, name: str) -> dict[str, Any]:
        """Return the document in today's format. It is empty if it was never saved."""
        path = self.folder / f"{name}.json"
        try:
            return formats.migrated(self._kind or name, json.loads(path.read_bytes()), path)
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise Refusal(f"{path} is damaged ({error}). Restore it from a backup.") from None

    def save(self, name: str, document: dict[str, Any], mode: int = 0o600) -> None:
        text = json.dumps(formats.stamped(self._kind or name, document), indent=1, sort_keys=True)
        disk.save(self.folder / f"{name}.json", text.encode(), mode)

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def _read_from_folder(self, key: str) -> Data | None:
        """Return the contents with this hash from this store's `objects/`, or None if they are missing or damaged."""
        path = self.folder / "objects" / key
        if not path.exists():
            return None
        info = path.stat()
        file_identity = key, info.st_ino, info.st_size, info.st_ctime_ns
        data = self._blobs.get(file_identity) or disk.contents(path)
        if isinstance(data, Blob):  # a large file, which is slow to hash
            self._blobs[file_identity] = data
        return data if digest(data) == key else None

    def find(self, key: str) -> Data | None:
        """Return the contents with this hash, or None. A subclass may look in more places."""
        return self._read_from_folder(key)

    def put(self, data: Data) -> str:
        """Keep contents, and return their hash. A damaged copy is replaced."""
        key = str(digest(data))
        if self._read_from_folder(key) is None:
            disk.save(self.folder / "objects" / key, data)
        return key

    def get(self, key: str) -> Data:
        """Return the contents with this hash, or refuse."""
        data = self.find(key)
        if data is None:
            raise self.missing_error(key)
        return data

    def missing_error(self, key: str) -> Refusal:
        """Return the refusal for contents that aren't there."""
        return Refusal(
            f"The saved copy {self.folder / 'objects' / key} is missing or damaged. Restore it from a backup, or "
            "delete the package's folder, reinstall the package and run patch.yml, with bi100_engine_wheel if the "
            "node has had one."
        )

    def collect(self) -> None:
        """Delete the stored contents whose hash no document mentions."""
        documents = [*self.folder.glob("*.json"), *self.folder.glob("servers/*/*.json")]
        named = {key for path in documents for key in re.findall(r"[0-9a-f]{64}", path.read_text())}
        for path in self.folder.glob("objects/*"):
            if path.name not in named:
                path.unlink()

    @contextlib.contextmanager
    def locked(self, write: bool = True) -> Iterator[None]:
        """Hold a lock on the folder: an exclusive one with `write`, and else a shared one. Waits until it is free.

        Only a writer creates a missing folder. A reader then goes on without a lock.
        """
        if write:
            disk.make_folder(self.folder)
        elif not self.folder.exists():
            yield
            return
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if write else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)
