"""The files in `bi100_report_dir`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from ...module_utils._base import disk
from ...module_utils._base.store import Store
from .._rollout.state import Json
from .page import document

_RUN_FILE = re.compile(r"(\d{8}T\d{6}Z-[0-9a-f]{4})\.(?:json|html)")


def identity(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file is replaced, or None if there is no file."""
    try:
        info = path.stat()
    except OSError:
        return None
    return info.st_ino, info.st_mtime_ns, info.st_size


def _contents(report: Json) -> dict[str, bytes]:
    texts = {"html": document.render(report), "json": json.dumps(report)}
    return {suffix: f"{text}\n".encode(errors="backslashreplace") for suffix, text in texts.items()}


def _save(contents: Mapping[str, bytes], folder: Path, names: list[str]) -> None:
    for suffix, data in contents.items():
        for name in names:
            disk.save(folder / f"{name}.{suffix}", data, 0o644)


def write(report: Json, folder: Path) -> Path:
    """Write the JSON and the page, and return the JSON's kept copy. An audit replaces the last audit, and no more."""
    names = ["audit"] if report["audit"] else [report["run"], "latest"]
    contents = _contents(report)
    with Store(folder).locked():
        _save(contents, folder, names)
    return folder / f"{names[0]}.json"


def prune(folder: Path, keep: int, current: str) -> None:
    """Leave `keep` runs: the current one, and the newest others. Files with other names aren't ours."""
    with Store(folder).locked():
        files = [(named[1], path) for path in folder.iterdir() if (named := _RUN_FILE.fullmatch(path.name))]
        others = sorted({run for run, _ in files} - {current}, reverse=True)
        old = set(others[max(keep - 1, 0) :])
        for run, path in files:
            if run in old and path.is_file():
                path.unlink()


class Draft:
    """A run's report until its last one. It replaces neither that, nor what another run has made the latest."""

    def __init__(self, folder: Path, run: str) -> None:
        self.folder = folder
        self.run = run
        self._written: dict[str, object] = {}

    def _identity(self, name: str) -> object:
        return identity(self.folder / f"{name}.json")

    def superseded(self) -> bool:
        """Return whether a later report of this run has replaced ours, or the whole folder is gone.

        A report that was only pruned doesn't count.
        """
        ours = (None, self._written.get(self.run))
        return bool(self._written) and (self._identity(self.run) not in ours or not self.folder.is_dir())

    def write(self, report: Json) -> bool:
        """Write the report unless it is superseded, and return whether it was still wanted."""
        contents = _contents(report)
        with Store(self.folder).locked():
            if self.superseded():
                return False
            latest = not self._written or self._written.get("latest") == self._identity("latest")
            names = [self.run, "latest"] if latest else [self.run]
            try:
                _save(contents, self.folder, names)
            finally:
                self._written = {name: self._identity(name) for name in names}
        return True
