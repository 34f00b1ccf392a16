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
    """Return the contents of the report's two files, by their suffix."""
    texts = {"html": document.render(report), "json": json.dumps(report)}
    return {suffix: f"{text}\n".encode(errors="backslashreplace") for suffix, text in texts.items()}


def _save(contents: Mapping[str, bytes], folder: Path, names: list[str]) -> None:
    for suffix, data in contents.items():
        for name in names:
            disk.save(folder / f"{name}.{suffix}", data, 0o644)


def write(report: Json, folder: Path) -> Path:
    """Write the report as JSON and as HTML, and return the JSON's path.

    A run is saved under its id, which is the path returned, and again as `latest`. An audit only overwrites `audit`.
    """
    names = ["audit"] if report["audit"] else [report["run"], "latest"]
    contents = _contents(report)
    with Store(folder).locked():
        _save(contents, folder, names)
    return folder / f"{names[0]}.json"


def prune(folder: Path, keep: int, current: str) -> None:
    """Delete old reports, so that `keep` runs remain: the current one, and the newest others.

    Files that aren't named like a run's report are left alone.
    """
    with Store(folder).locked():
        files = [(named[1], path) for path in folder.iterdir() if (named := _RUN_FILE.fullmatch(path.name))]
        others = sorted({run for run, _ in files} - {current}, reverse=True)
        old = set(others[max(keep - 1, 0) :])
        for run, path in files:
            if run in old and path.is_file():
                path.unlink()


class Draft:
    """Writes a run's interim reports while the run is in progress.

    It never overwrites the run's final report. It also stops updating `latest` once another run has written that.
    """

    def __init__(self, folder: Path, run: str) -> None:
        self.folder = folder
        self.run = run
        self._written: dict[str, object] = {}  # by name, the `identity` of each JSON file as this object last wrote it

    def _identity(self, name: str) -> object:
        return identity(self.folder / f"{name}.json")

    def superseded(self) -> bool:
        """Return whether another writer has replaced this run's report since our last write, or the folder is gone.

        A report that `prune` has deleted doesn't count as replaced.
        """
        missing_or_ours = (None, self._written.get(self.run))
        return bool(self._written) and (self._identity(self.run) not in missing_or_ours or not self.folder.is_dir())

    def write(self, report: Json) -> bool:
        """Write the report and return True. If the draft is superseded, write nothing and return False."""
        contents = _contents(report)
        with Store(self.folder).locked():
            if self.superseded():
                return False
            owns_latest = not self._written or self._written.get("latest") == self._identity("latest")
            names = [self.run, "latest"] if owns_latest else [self.run]
            try:
                _save(contents, self.folder, names)
            finally:
                self._written = {name: self._identity(name) for name in names}
        return True
