"""Unpack a wheel in memory, so that upgrading a package is part of the same transaction as patching it."""

from __future__ import annotations

import io
import re
import stat
import zipfile
import zlib
from typing import Iterable

from .._base.errors import Refusal
from .records import Contents

MAX_BYTES = 8 << 30


def _is_package_file(path: str) -> bool:
    """Return whether a wheel's file belongs in the folder of packages, unlike scripts, data and bytecode."""
    parts = path.split("/")
    if "" in parts or ".." in parts:
        return False
    return not parts[0].endswith(".data") and "__pycache__" not in parts


def unpack(data: bytes, installed: Iterable[str]) -> tuple[Contents, set[str], str]:
    """Return a wheel's files, the paths of the executable ones, and its version.

    `installed` are the paths of the release that it replaces. Those that the wheel lacks map to None, for removal.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [entry for entry in archive.infolist() if _is_package_file(entry.filename)]
            if sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise Refusal(f"The wheel unpacks to more than {MAX_BYTES >> 30} GiB.")
            files = {entry.filename: archive.read(entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(f"The wheel is damaged: {error}.") from None
    metadata = b"".join(files[path] for path in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", path))
    version = re.search(rb"^Version: *(\S+)", metadata, re.M)
    if not version:
        raise Refusal("The wheel has no METADATA with a version.")
    executable = {entry.filename for entry in entries if _mode(entry) & stat.S_IXUSR}
    removed = dict.fromkeys(filter(_is_package_file, installed))
    return {**removed, **files}, executable, version[1].decode()


def _mode(entry: zipfile.ZipInfo) -> int:
    return entry.external_attr >> 16
