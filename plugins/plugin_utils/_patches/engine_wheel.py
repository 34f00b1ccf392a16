"""`bi100_engine_wheel` as the patch that goes before all others."""

from __future__ import annotations

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import wheel_patch
from . import pointers
from .sources import Sources


def as_patch(path: Path, sources: Sources) -> dict[str, Any]:
    try:
        pointers.check(path)
        with zipfile.ZipFile(path) as archive:
            folders = Counter(name.partition("/")[0] for name in archive.namelist() if name.endswith(".py"))
        key = sources.add(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise Refusal(f"bi100_engine_wheel: {path} is not a wheel on the controller: {error}.") from None
    if not folders:
        raise Refusal(f"bi100_engine_wheel: {path} holds no Python package.")
    return wheel_patch(folders.most_common(1)[0][0], path.name.partition("-")[0], key)
