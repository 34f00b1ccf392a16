"""A site's patch script and its folder, on the controller."""

from __future__ import annotations

import codecs
import os
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

from ...module_utils._base.errors import Refusal
from . import pointers
from .folder import MAX_BYTES, MAX_FILES


class Script:
    """A user's script, with the files of its folder, which are sent to the node with it, except those in `left_out`."""

    def __init__(self, path: Path, left_out: Collection[Path] = ()) -> None:
        self.path = Path(os.path.abspath(path))
        if not self.path.is_file():
            raise Refusal(f"bi100_capture_script names {self.path}, which is not a file on the controller.")
        with self.path.open("rb") as stream:
            first = stream.readline(4096)
        saved_on_windows = first.endswith(b"\r\n") or first.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE))
        if saved_on_windows and self.path.suffix != ".py":
            raise Refusal(f"{self.path} can't run as it was saved. Save it with LF line ends and no byte order mark.")
        self.files = self._list({excluded.resolve() for excluded in left_out})

    def _list(self, left_out: Collection[Path]) -> list[Path]:
        """Return the files that travel with the script, or refuse a folder that is too large."""
        files = []
        size = 0
        for folder, folders, names in os.walk(self.path.parent, followlinks=True):
            folders[:] = sorted(set(folders) - {".git", "__pycache__"})
            folders[:] = [name for name in folders if Path(folder, name).resolve() not in left_out]
            for path in (Path(folder, name) for name in sorted(names)):
                if path.is_file() and path.resolve() not in left_out:
                    pointers.check(path)
                    files.append(path)
                    size += path.stat().st_size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                raise Refusal(
                    f"{self.path.parent} travels with the script, and has more than {MAX_FILES} files or "
                    f"{MAX_BYTES >> 30} GiB. Give the script a folder of its own."
                )
        return files

    def pack(self, stream: IO[bytes]) -> None:
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            for path in self.files:
                archive.write(path, path.relative_to(self.path.parent))
        stream.flush()
