"""Change a balancer's files without leaving one half-written. Each keeps its owner, its mode and its hard links."""

from __future__ import annotations

import contextlib
import errno
import os
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Mapping

from .._base import disk


@contextlib.contextmanager
def rewritten(before: Mapping[Path, bytes], after: Mapping[Path, bytes]) -> Iterator[None]:
    """Write the contents in `after`. If a write or the `with` block fails, restore the contents in `before`."""
    with contextlib.ExitStack() as undo:
        for path, content in after.items():
            _write(path, content)
            undo.callback(_overwrite, path, before[path])  # in place, since a full disk has no room for a copy
        yield
        undo.pop_all()


def _write(path: Path, content: bytes) -> None:
    """Replace a file by a new one where that is possible, and else write it in place."""
    name = str(path)
    file = disk.read([name])[name]
    if not file or path.stat().st_nlink > 1:  # replacing the file would break its hard links
        _overwrite(path, content)
        return
    try:
        disk.write({name: replace(file, content=content)})
    except OSError as error:
        disk.tidy([name])
        if error.errno != errno.EBUSY:  # a file that is bind-mounted can't be replaced
            raise
        _overwrite(path, content)


def _overwrite(path: Path, content: bytes) -> None:
    """Write a file in place.

    The file is first padded to its new size with blank lines. So a full disk fails that harmless write, while the
    configuration is still intact.
    """
    old = path.read_bytes()
    size = max(len(old), len(content))
    descriptor = os.open(path, os.O_WRONLY)
    try:
        _write_at(descriptor, b"\n" * (size - len(old)), len(old))
        _write_at(descriptor, content.ljust(size, b"\n"), offset=0)
        os.ftruncate(descriptor, len(content))
    except OSError as error:
        os.ftruncate(descriptor, len(old))
        if path.read_bytes() != old:  # a file system that copies on write may fill up half way
            _write_at(descriptor, old, offset=0)
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)
    os.fsync(descriptor)
