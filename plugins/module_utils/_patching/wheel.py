"""A wheel as contents that replace an installed release, so that an upgrade is part of the patch transaction."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from typing import Iterable

from .._base.errors import Refusal
from .records import Contents

MAX_BYTES = 8 << 30


def _ours(path: str) -> bool:
    """False for scripts and data, which lie outside the folder of packages."""
    parts = path.split("/")
    return not {"", ".."} & set(parts) and not parts[0].endswith(".data") and "__pycache__" not in parts


def unpack(data: bytes, installed: Iterable[str]) -> tuple[Contents, set[str], str]:
    """The files after installing over those in `installed`, the executable ones among them, and the version."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [entry for entry in archive.infolist() if _ours(entry.filename)]
            if sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise Refusal(f"The wheel unpacks to more than {MAX_BYTES >> 30} GiB.")
            files = {entry.filename: archive.read(entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(f"The wheel is damaged: {error}.") from None
    metadata = b"".join(files[path] for path in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", path))
    version = re.search(rb"^Version: *(\S+)", metadata, re.M)
    if not version:
        raise Refusal("The wheel has no METADATA with a version.")
    executable = {entry.filename for entry in entries if entry.external_attr >> 16 & 0o100}
    return {**dict.fromkeys(filter(_ours, installed)), **files}, executable, version[1].decode()
