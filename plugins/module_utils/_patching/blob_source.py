"""Find the large files that patches name by their hash. If the node lacks one, ask the controller to upload it."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Iterator, Mapping, NamedTuple, Sequence

from .._base import disk
from .._base.disk import Blob, Data, File
from .._base.errors import Refusal
from .._base.store import Store, digest
from .records import Patch

SMALL = 1 << 20  # files up to this size are uploaded together, as one bundle


class Upload(NamedTuple):
    """Where a file to be transferred lies: a byte range of a local file, since small files share one bundle."""

    path: str
    offset: int
    size: int

    def blob(self, key: str) -> Blob:
        return Blob(key, self.size, functools.partial(disk.stream, self.path, self.offset, self.size))


class BlobSource:
    """Finds contents by their hash: among the uploads, in the state folder, or among the installed files.

    `offered` are the patches of this request, whose files the controller can upload. An upload is requested only when
    missing contents are read. A plan then asks for that file and for all small ones, which edits may read next. A run
    that is `writing` needs everything, and asks for all missing files at once.
    """

    def __init__(self, store: Store, offered: Sequence[Patch], uploads: Mapping[str, Upload], writing: bool) -> None:
        self._store = store
        self._offered = offered
        self._uploads = uploads
        self._writing = writing
        self._installed: dict[str, Data] = {}

    def add_installed(self, files: Mapping[str, File | None]) -> None:
        """Make these installed files a source too. Users have often copied a patch's file into place by hand."""
        self._installed.update({str(digest(file.content)): file.content for file in files.values() if file})

    def with_contents(self, patch: Patch) -> Patch:
        """Return the patch with each file that it names by hash made readable through this source."""

        def readable(data: Data | None) -> Data | None:
            if isinstance(data, Blob):
                return Blob(data.key, len(data), functools.partial(self._chunks, data.key))
            return data

        return replace(patch, files=tuple(file._replace(data=readable(file.data)) for file in patch.files))

    def get(self, key: str) -> Data:
        """Return the contents with this hash.

        If they are missing and the controller has them, raise a `Refusal` whose `upload` lists the hashes to send.
        """
        data = self._find(key)
        if data is not None:
            return data
        patch_names = {patch.wheel: patch.name for patch in self._offered if patch.wheel}
        patch_names.update({blob.key: patch.name for patch in self._offered for blob in patch.blobs()})
        if key not in patch_names:
            raise self._store.missing_error(key)
        if self._writing:
            needed = set(patch_names)
        else:
            small = {blob.key for patch in self._offered for blob in patch.blobs() if len(blob) <= SMALL}
            needed = {key, *small}
        missing = sorted(other for other in needed if self._find(other) is None)
        raise Refusal(f"The node no longer has a file of {patch_names[key]}. Run patch.yml with it.", upload=missing)

    def _chunks(self, key: str) -> Iterator[bytes]:
        return disk.chunks(self.get(key))

    def _find(self, key: str) -> Data | None:
        data = self._uploads[key].blob(key) if key in self._uploads else self._store.find(key)
        return self._installed.get(key) if data is None else data
