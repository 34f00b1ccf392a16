"""The files on the controller that patches name by their hash."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base import disk
from ...module_utils._base.store import Store, fingerprint
from ...module_utils._patching.supply import SMALL, Upload


class Sources:
    """The workers of a run share the folder `memo`, so that only one of them hashes a large file."""

    def __init__(self, memo: Path | None = None) -> None:
        self._memo = memo and Store(memo)
        self.uploads: dict[str, Upload] = {}

    def add(self, path: Path) -> str:
        """Returns its hash."""
        info = path.stat()
        if self._memo and info.st_size > SMALL:
            name = fingerprint([info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns])
            with self._memo.locked():
                key = str(self._memo.load(name).get("key") or disk.blob(path).key)
                self._memo.save(name, {"key": key})
        else:
            key = disk.blob(path).key
        self.uploads[key] = Upload(str(path), 0, info.st_size)
        return key
