"""The files on the controller that patches name by their hash."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from ...module_utils._base import disk
from ...module_utils._base.store import Store, fingerprint
from ...module_utils._patching.blob_source import SMALL, Upload


class Sources:
    """Hashes files, and lists them in `uploads`.

    `memo` is a folder in which Ansible's worker processes share the hashes, so that a large file is hashed once in a
    run.
    """

    def __init__(self, memo: Path | None = None) -> None:
        self._memo = memo and Store(memo)
        self.uploads: dict[str, Upload] = {}

    def add(self, path: Path) -> str:
        """List the file among the uploads, and return its hash."""
        info = path.stat()
        if self._memo and info.st_size > SMALL:
            name = fingerprint([info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns])
            with self._memo.locked():
                key = str(self._memo.load(name).get("key") or disk.blob(path).key)
                self._memo.save(name, {"key": key})
        else:
            key = disk.blob(path).key
        self.uploads[key] = Upload(str(path), offset=0, size=info.st_size)
        return key


def send(wanted: Mapping[str, Upload], transfer: Callable[[str, str], str]) -> dict[str, Upload]:
    """Copy the files to the node, and return where each is there. The small files are sent as one bundle.

    `transfer` copies a file to the node under a name, and returns its path there.
    """
    sent = {}
    for key, upload in wanted.items():
        if upload.size > SMALL:
            sent[key] = upload._replace(path=transfer(upload.path, key))
    offsets = {}
    with tempfile.NamedTemporaryFile(prefix="bi100-") as bundle:
        for key in wanted.keys() - sent.keys():
            offsets[key] = bundle.tell()
            bundle.writelines(disk.chunks(wanted[key].blob(key)))
        bundle.flush()
        remote = transfer(bundle.name, Path(bundle.name).name) if offsets else ""
    bundled = {key: Upload(remote, offset, wanted[key].size) for key, offset in offsets.items()}
    return {**sent, **bundled}
