"""Turn what a script changed on a node into patch folders and wheels, which replace those of its earlier capture."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...module_utils._base import disk
from ...module_utils._base.errors import Refusal
from ...module_utils._patching import wheel as installing
from ...module_utils._patching.records import is_inside
from . import captured, catalog
from .script import Script
from .wheel import main_package

_HEADER = "# capture.yml made these from a script, and replaces them when it captures under this name again.\n"
_BY_PIP = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")  # files in .dist-info that pip writes at install


class WrittenFile(NamedTuple):
    """A file that the script wrote."""

    data: bytes
    executable: bool = False


Members = Mapping[str, WrittenFile]


class Output:
    """The patches of one script in a folder of patches. The file `<name>.captured` lists them."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self.listing = folder / f"{name}.captured"

    def owned(self) -> list[Path]:
        """Return the paths that the last capture wrote, and that still exist."""
        if not self.listing.exists():
            return []
        listed = self.listing.read_text("utf-8-sig", errors="replace").splitlines()
        return [path for path in sorted(self.folder.iterdir()) if path.name in listed]

    def replace(self, script: Script, result: Mapping[str, Any], dirs: Sequence[str], write: bool) -> dict[str, str]:
        """Replace the last capture's patches and wheels with those of a node's `result`. Without `write`, only compare.

        Return, by name, whether each is added, changed, unchanged or removed. `dirs` are the folders of patches in
        which the new names must be free.
        """
        if write:
            self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self.folder if write else None) as scratch:
            drafts = Path(scratch, "new")
            discarded = Path(scratch, "old")
            drafts.mkdir()
            discarded.mkdir()
            draft(drafts, self.name, script, result)
            old = {path.name: path for path in self.owned()}
            new = {path.name: path for path in drafts.iterdir()}
            self._check_free(drafts, dirs)
            states = {name: _state(old.get(name), new.get(name)) for name in sorted({*old, *new})}
            if write:
                self._list({*old, *new})  # so that the next capture cleans up after one that is interrupted
                for name, state in states.items():
                    if state == "unchanged":
                        continue
                    if name in old:
                        old[name].rename(discarded / name)
                    if name in new:
                        new[name].rename(self.folder / name)
                self._list(new)
        return states

    def _list(self, names: Collection[str]) -> None:
        disk.save(self.listing, "".join([_HEADER, *(f"{name}\n" for name in sorted(names))]).encode(), 0o644)

    def _check_free(self, drafts: Path, dirs: Sequence[str]) -> None:
        """Refuse if a new patch has the name of an existing one that an earlier capture of this script didn't write."""
        owned = {path.resolve() for path in self.owned()}
        wanted = catalog.available([str(drafts)]).keys() - catalog.OURS.keys()
        for name, patch in catalog.available(folder for folder in dirs if Path(folder).exists()).items():
            origin = Path(patch.origin).resolve()
            if name in wanted and not owned & {origin, origin.parent}:
                raise Refusal(f"The capture would write {name}, but {patch.origin} is that already. Move it away.")


def _state(old: Path | None, new: Path | None) -> str:
    if not old or not new:
        return "removed" if old else "added"
    return "unchanged" if _contents(old) == _contents(new) else "changed"


def _contents(top: Path) -> dict[Path, tuple[str, int]]:
    """Return the hash and the executable bit of a file, or of each file in a folder."""
    files = filter(Path.is_file, [top, *top.rglob("*")])
    return {path.relative_to(top): (disk.blob(path).key, path.stat().st_mode & 0o100) for path in files}


def draft(folder: Path, name: str, script: Script, result: Mapping[str, Any]) -> None:
    """Write a patch folder for each changed package, and a wheel for each release that the script installed."""
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(result["archive"])))
    releases = set()
    for change in result["changes"]:
        package = change["package"]
        deleted = change["deleted"]
        if not package.isidentifier() or not re.fullmatch(r"[\w.+!-]+", change["info"]):
            raise Refusal(f"The node names the package {package} of {change['info']}, which can't be one.")
        files: Members = {
            path: WrittenFile(archive.read(path), bool(archive.getinfo(path).external_attr >> 16 & 0o100))
            for path in change["written"]
        }
        if change["new_release"]:
            if change["info"] in releases:  # a release with several packages needs only one wheel
                continue
            releases.add(change["info"])
            package = main_package(list(files))
            files, missing = _write_wheel(folder, script, change["info"], package, files)
            deleted = sorted({*missing, *(path for path in deleted if is_inside(path, package))})
        if files or deleted:
            encoded = {path: base64.b64encode(member.data) for path, member in files.items()}
            parts = {
                **change,
                "files": {**encoded, **dict.fromkeys(deleted)},
                "executable": [path for path, member in files.items() if member.executable],
            }
            captured.write(
                folder / f"{name}_{package}", package, f"What {script.path.name} changes in {package}", parts
            )


def _write_wheel(folder: Path, script: Script, info: str, package: str, files: Members) -> tuple[Members, list[str]]:
    """Put a wheel of the release that the script installed into `folder`. Return what a patch must still change.

    If the script's folder has that wheel, and the script's later changes are all inside `package`, copy the wheel, and
    return the files that were edited and those that were deleted. Otherwise build a wheel from the installed files,
    which leaves nothing to patch.
    """
    release = info.rpartition(".")[0]
    installed = {path: member for path, member in files.items() if not path.startswith(f"{info}/")}
    for path in script.files:
        if path.suffix == ".whl" and path.name.lower().startswith(f"{release.lower()}-"):
            shipped = installing.unpack(path.read_bytes(), ())[0]
            edited = {name: member for name, member in installed.items() if shipped.get(name) != member.data}
            deleted = [name for name in shipped if name not in files and ".dist-info/" not in name]
            same_build = shipped.get(f"{info}/WHEEL") == files.get(f"{info}/WHEEL", WrittenFile(b"")).data
            if same_build and all(is_inside(name, package) for name in (*edited, *deleted)):
                shutil.copyfile(path, folder / path.name)
                return edited, deleted
    if f"{info}/METADATA" not in files:
        raise Refusal(f"{script.path.name} installs {release} without a wheel. Have it install one, with pip.")
    _pack(folder, info, files)
    return {}, []


def _pack(folder: Path, info: str, files: Members) -> None:
    """Write installed files as a wheel. The same files always give the same bytes."""
    members = {path: member for path, member in sorted(files.items()) if path.removeprefix(f"{info}/") not in _BY_PIP}
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for path, member in members.items():
        key = base64.urlsafe_b64encode(hashlib.sha256(member.data).digest()).decode().rstrip("=")
        rows.writerow([path, f"sha256={key}", len(member.data)])
    rows.writerow([f"{info}/RECORD", "", ""])
    members[f"{info}/RECORD"] = WrittenFile(record.getvalue().encode())
    tag = re.search(rb"^Tag: *([\w.-]+)", files.get(f"{info}/WHEEL", WrittenFile(b"")).data, re.M)
    name = f"{info.removesuffix('.dist-info')}-{tag[1].decode() if tag else 'py3-none-any'}.whl"
    with zipfile.ZipFile(folder / name, "w") as archive:
        for path, member in members.items():
            entry = zipfile.ZipInfo(path)  # with a fixed date
            entry.external_attr = (0o100755 if member.executable else 0o100644) << 16
            archive.writestr(entry, member.data, zipfile.ZIP_DEFLATED)
