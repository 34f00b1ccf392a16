"""Plan the patching of one install: work out its original files, and what its files should become.

A file is "managed" if the patches decide its contents. RECORD is pip's list of a release's files and hashes.
"""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Callable, Iterable, Mapping, Optional, Sequence

from .._base.disk import Data, File, whole
from .._base.errors import Refusal
from .._base.store import digest, fingerprint
from . import hunks, series, wheel
from .blob_source import BlobSource
from .installs import Install, recorded_hashes
from .manifest import ZERO, ManifestEntry
from .records import Contents, Patch
from .series import Status

MAX_DIFF_BYTES = 1 << 20
_RECORD = ".dist-info/RECORD"

Files = Mapping[str, Optional[File]]


def content(file: File | None) -> Data | None:
    return file.content if file else None


def contents(files: Files) -> Contents:
    return {path: content(file) for path, file in files.items()}


@dataclass(frozen=True)
class Tree:
    """The plan for one install. Paths are relative to `install.site`."""

    install: Install
    patches: Sequence[Patch]
    version: str  # once the plan is carried out
    original_version: str
    present: Files  # the files as they are now
    originals: Files
    desired: Contents
    executable: set[str]
    statuses: Mapping[str, Status]
    record: str  # the path of RECORD, once the plan is carried out
    edited: list[str]  # managed files that someone else changed
    lost: list[str]  # managed files that are unpatched again, as after a reinstall or in a new container
    settled: bool = False  # the patches and originals are as at the last transaction, so nothing was recomputed

    def inputs(self) -> str:
        """Return a hash of the patches and the originals, from which the desired files are computed."""
        return _inputs(self.patches, self.originals)

    def managed(self) -> list[str]:
        """Return the paths whose contents the patches decide.

        A file that a patch writes whole or deletes counts even if the original was the same. So two nodes with the same
        final files have the same generation, whatever they started from.
        """
        whole_files_by_patch = [patch.whole_files() for patch in self.patches]

        def is_written_whole(path: str) -> bool:
            return any(path in files and files[path] == self.desired[path] for files in whole_files_by_patch)

        return sorted(
            path
            for path, data in self.desired.items()
            if data != content(self.originals[path]) or is_written_whole(path)
        )

    def generation(self) -> str:
        """Return the generation, which is a hash of the version and the managed files, or "0" if there are none.

        Stamp files are left out, because they contain the generation.
        """
        stamps = {patch.stamp for patch in self.patches}
        files = [(path, digest(self.desired[path])) for path in self.managed() if path not in stamps]
        return fingerprint([self.version, files]) if files else ZERO

    def changes(self) -> dict[str, File | None]:
        """Return the files to write, with None for those to remove."""
        changes: dict[str, File | None] = {}
        for path, data in sorted(self.desired.items()):
            if data != content(self.present[path]):
                changes[path] = None if data is None else self._file(path, data)
        return changes

    def _file(self, path: str, data: Data) -> File:
        """Return new contents as a file, with the mode and owner that the path has or had, or else the install's."""
        earlier = self.present[path] or self.originals[path]
        if earlier:
            return File(data, earlier.mode, earlier.uid, earlier.gid)
        mode = 0o755 if path in self.executable else 0o644
        return File(data, mode, *self.install.owner)


def plan(
    install: Install,
    patches: Sequence[Patch],
    entry: ManifestEntry,
    read: Callable[[Iterable[str]], Files],
    blobs: BlobSource,
    watched: Iterable[str],
) -> Tree:
    """Return what the patches make of an install. The `watched` files are in the tree even if no patch names them."""
    info = install.info.rpartition("/")[2]
    record_path = f"{info}/RECORD"
    present = dict(read({record_path, *entry.files, *watched, *_paths_of(patches)}))
    blobs.add_installed(present)
    originals, edited, lost = _originals(install, entry, present, content(present[record_path]), blobs.get)
    metadata_path = f"{info}/METADATA"
    has_our_wheel = metadata_path in entry.files and metadata_path not in lost
    original_version = entry.original_version if has_our_wheel else install.version

    same_inputs = entry.inputs == _inputs(patches, originals) and entry.version == install.version
    if same_inputs and not edited and not lost:
        # The last transaction had the same inputs, so the files are right. Skip all parsing and unpacking.
        _refuse_asked_but_unusable(patches, entry.statuses, install.version)
        return Tree(
            install=install,
            patches=patches,
            version=install.version,
            original_version=original_version,
            present=present,
            originals=originals,
            desired=contents(present),
            executable=set(),
            statuses=dict(entry.statuses),
            record=record_path,
            edited=[],
            lost=[],
            settled=True,
        )

    version = original_version
    executable = {path for patch in patches for path in patch.executables()}
    wheels = [patch for patch in patches if patch.wheel]
    wheel_files: Contents = {}
    for patch in wheels:
        installed = _installed_paths(install, originals, original_version)
        wheel_files, wheel_executables, version = wheel.unpack(whole(blobs.get(patch.wheel)), installed)
        executable |= wheel_executables
        unmanaged = read(wheel_files.keys() - present.keys())
        present.update(unmanaged)
        originals.update(unmanaged)

    unpatched = {**contents(originals), **wheel_files}
    desired, statuses = series.compute(unpatched, [patch for patch in patches if not patch.wheel], version)
    statuses.update({patch.name: Status("applied", version) for patch in wheels})
    desired_records = (path for path, data in desired.items() if data and path.endswith(_RECORD))
    return Tree(
        install=install,
        patches=patches,
        version=version,
        original_version=original_version,
        present=present,
        originals=originals,
        desired=desired,
        executable=executable,
        statuses=statuses,
        record=next(desired_records, record_path),
        edited=[path for path in edited if desired[path] != content(present[path])],
        lost=lost,
    )


def _refuse_asked_but_unusable(patches: Sequence[Patch], statuses: Mapping[str, Status], version: str) -> None:
    """Refuse if the user has now chosen a patch that was stored as not applicable."""
    for patch in patches:
        if statuses[patch.name].state == "not_applicable":
            series.not_applicable(patch, statuses[patch.name].reason, version)


def _installed_paths(install: Install, originals: Files, original_version: str) -> list[str]:
    """Return the files of the original release, which a wheel replaces."""
    records = [file for path, file in originals.items() if file and path.endswith(_RECORD)]
    if original_version and not records:
        raise Refusal(f"{install.root} has no RECORD of its files, so a wheel can't replace it cleanly.")
    return [path for record in records for path in recorded_hashes(record.content)]


def _paths_of(patches: Sequence[Patch]) -> set[str]:
    return {path for patch in patches for path in patch.paths()}


def _inputs(patches: Sequence[Patch], originals: Files) -> str:
    original_hashes = [digest(content(originals[path])) for path in sorted(_paths_of(patches))]
    return fingerprint([[patch.stored() for patch in patches], original_hashes])


def _originals(
    install: Install, entry: ManifestEntry, present: Files, record: Data | None, read_saved: Callable[[str], Data]
) -> tuple[dict[str, File | None], list[str], list[str]]:
    """Return the files as they are without patches, the managed paths that were edited by hand, and the lost paths.

    A path is lost if its patched contents were replaced by an original, as by a reinstall. The file that is there now
    then becomes its original, instead of the saved one.
    """
    originals = dict(present)
    edited = []
    lost = []
    reinstalled = digest(record) != entry.record or install.version != entry.version
    released: dict[str, str] | None = None  # RECORD is long, so it is parsed only when it is needed
    for path, (saved, written_hash) in entry.files.items():
        present_hash = digest(content(present[path]))
        released_hash = None
        if present_hash != written_hash or reinstalled:
            if released is None:
                released = recorded_hashes(record)
            released_hash = released.get(path)
            saved_hash = saved.key if saved else None
            if _is_original_again(path, present_hash, written_hash, saved_hash, released, reinstalled):
                lost.append(path)
                continue
        try:
            original = File(read_saved(saved.key) or b"", saved.mode, saved.uid, saved.gid) if saved else None
        except Refusal:
            if present_hash or released_hash:
                raise
            lost.append(path)  # neither on disk nor in RECORD, so a reinstall couldn't restore it either
            continue
        if present_hash != written_hash:
            edited.append(path)
        originals[path] = original
    return originals, edited, lost


def _is_original_again(
    path: str,
    present_hash: str | None,
    written_hash: str | None,
    saved_hash: str | None,
    released: Mapping[str, str],
    reinstalled: bool,
) -> bool:
    """Return whether a managed path holds an unpatched file again, rather than our patched one or a hand edit.

    The hashes are those of the file now, of what we wrote, and of the saved original. `released` has the hashes in the
    current RECORD.
    """
    changed = present_hash != written_hash
    if changed and present_hash == saved_hash:
        return True
    if present_hash and present_hash == released.get(path):
        return True
    if not reinstalled:
        return False
    if not present_hash and not released.get(path):
        return True
    # If another release has replaced the file, the saved original is obsolete, even if the new file was edited since.
    of_another_release = not released or released.get(path, saved_hash) != saved_hash
    return changed and of_another_release


def diff(path: str, old: Data | None, new: Data | None) -> str:
    """Return a unified diff of one file, for people to read."""
    old_name = "/dev/null" if old is None else f"a/{path}"
    new_name = "/dev/null" if new is None else f"b/{path}"
    old_lines = _text_lines(old)
    new_lines = _text_lines(new)
    if old_lines is None or new_lines is None:
        return f"Binary or large files {old_name} and {new_name} differ\n"
    lines = difflib.unified_diff(old_lines, new_lines, old_name, new_name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _text_lines(data: Data | None) -> list[str] | None:
    """Return the lines of a file, or None if it is large, binary or no longer readable."""
    if data is not None and len(data) > MAX_DIFF_BYTES:
        return None
    try:
        text = whole(data)
    except OSError:  # it wasn't held in memory, and has been replaced since
        return None
    if b"\0" in text:
        return None
    return [line.decode(errors="replace") for line in hunks.split(text)]
