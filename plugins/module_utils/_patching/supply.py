"""Contents by their hash, from wherever the node has them. What it lacks, it asks the controller for."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Iterator, Mapping, NamedTuple, Sequence

from .._base import disk
from .._base.disk import Blob, Data, File
from .._base.errors import Refusal
from .._base.store import Store, digest
from .records import Patch

SMALL = 1 << 20  # such files travel together


class Upload(NamedTuple):
    """A part of a file on this machine."""

    path: str
    offset: int
    size: int

    def blob(self, key: str) -> Blob:
        return Blob(key, self.size, functools.partial(disk.stream, *self))


class Supply:
    """The controller has the contents of the `offered` patches.

    Nothing is asked for until it is read. A plan then asks for that and the small files, which edits may read too. A
    run that is `writing` asks for all at once.
    """

    def __init__(self, store: Store, offered: Sequence[Patch], uploads: Mapping[str, Upload], writing: bool) -> None:
        self._store, self._offered, self._uploads, self._writing = store, offered, uploads, writing
        self._installed: dict[str, Data] = {}

    def note(self, files: Mapping[str, File | None]) -> None:
        """A site has often copied a file into the install by hand already."""
        self._installed.update({str(digest(file.content)): file.content for file in files.values() if file})

    def bound(self, patch: Patch) -> Patch:
        """With its files' contents readable."""

        def readable(data: Data | None) -> Data | None:
            if isinstance(data, Blob):
                return Blob(data.key, len(data), functools.partial(self._chunks, data.key))
            return data

        return replace(patch, files=tuple(each._replace(data=readable(each.data)) for each in patch.files))

    def get(self, key: str) -> Data:
        data = self._find(key)
        if data is not None:
            return data
        names = {patch.wheel: patch.name for patch in self._offered if patch.wheel}
        names.update({blob.key: patch.name for patch in self._offered for blob in patch.blobs()})
        if key not in names:
            raise self._store.lacks(key)
        small = {blob.key for patch in self._offered for blob in patch.blobs() if len(blob) <= SMALL}
        wanted = [each for each in (names if self._writing else {key, *small}) if self._find(each) is None]
        raise Refusal(f"The node no longer has a file of {names[key]}. Run patch.yml with it.", upload=sorted(wanted))

    def _chunks(self, key: str) -> Iterator[bytes]:
        return disk.chunks(self.get(key))

    def _find(self, key: str) -> Data | None:
        data = self._uploads[key].blob(key) if key in self._uploads else self._store.find(key)
        return self._installed.get(key) if data is None else data
