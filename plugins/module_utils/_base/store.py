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

from . import disk
from .errors import Refusal

FORMAT = 1


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def load(self, name: str) -> dict[str, Any]:
        """The document, which is empty if it was never saved."""
        path = self.folder / f"{name}.json"
        try:
            document = json.loads(path.read_bytes())
            found = document.pop("format")
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise Refusal(f"{path} is damaged ({error}). Restore it from a backup.") from None
        if found != FORMAT:
            raise Refusal(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade the collection.")
        return dict(document)

    def save(self, name: str, document: dict[str, Any], mode: int = 0o600) -> None:
        text = json.dumps({"format": FORMAT, **document}, indent=1, sort_keys=True)
        disk.save(self.folder / f"{name}.json", text.encode(), mode)

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def _read(self, key: str) -> bytes | None:
        path = self.folder / "objects" / key
        data = path.read_bytes() if path.exists() else None
        return data if digest(data) == key else None

    def has(self, key: str) -> bool:
        """A damaged copy doesn't count, so that `put` mends it."""
        return self._read(key) is not None

    def put(self, data: bytes) -> str:
        key = str(digest(data))
        if not self.has(key):
            disk.save(self.folder / "objects" / key, data)
        return key

    def get(self, key: str) -> bytes:
        data = self._read(key)
        if data is None:
            raise Refusal(
                f"The saved copy {self.folder / 'objects' / key} is missing or damaged. Restore it from a backup, or "
                "delete the package's folder, reinstall the package and run patch.yml."
            )
        return data

    def collect(self) -> None:
        """Remove the contents that no document names."""
        documents = [*self.folder.glob("*.json"), *self.folder.glob("servers/*/*.json")]
        named = {key for path in documents for key in re.findall(r"[0-9a-f]{64}", path.read_text())}
        for path in self.folder.glob("objects/*"):
            if path.name not in named:
                path.unlink()

    @contextlib.contextmanager
    def locked(self, write: bool = True) -> Iterator[None]:
        """Wait for whoever else works here. A reader makes nothing, not even the folder."""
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
