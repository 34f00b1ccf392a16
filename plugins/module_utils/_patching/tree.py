"""One install: what its originals are, and what its files should become."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Callable, Iterable, Mapping, Optional, Sequence

from .._base.disk import Data, File, whole
from .._base.errors import Refusal
from .._base.store import digest, fingerprint
from . import hunks, series, wheel
from .installs import Install, recorded_hashes
from .manifest import ZERO, ManifestEntry
from .records import Contents, Patch
from .series import Status
from .supply import Supply

MAX_DIFF_BYTES = 1 << 20

Files = Mapping[str, Optional[File]]


def content(file: File | None) -> Data | None:
    return file.content if file else None


@dataclass(frozen=True)
class Tree:
    """Paths are relative to `install.site`."""

    install: Install
    patches: Sequence[Patch]
    version: str  # once the plan is carried out
    original_version: str
    found: Files
    originals: Files
    desired: Contents
    executable: set[str]
    statuses: Mapping[str, Status]
    record: str  # the path of RECORD, once the plan is carried out
    edited: list[str]  # managed files that someone else changed
    lost: list[str]  # managed files that are originals again: a reinstall, or a recreated container
    settled: bool = False  # the last commit computed these very files

    def inputs(self) -> str:
        return _inputs(self.patches, self.originals)

    def managed(self) -> list[str]:
        """Also a file that a patch dictates or deletes, where the tree was so already: same bytes, same generation."""
        dictated = [patch.whole_files() for patch in self.patches]
        return sorted(
            path
            for path, data in self.desired.items()
            if data != content(self.originals[path]) or any(path in each and each[path] == data for each in dictated)
        )

    def generation(self) -> str:
        stamps = {patch.stamp for patch in self.patches}
        files = [(path, digest(self.desired[path])) for path in self.managed() if path not in stamps]
        return fingerprint([self.version, files]) if files else ZERO

    def changes(self) -> dict[str, File | None]:
        changes: dict[str, File | None] = {}
        for path, data in sorted(self.desired.items()):
            if data != content(self.found[path]):
                like = self.found[path] or self.originals[path]
                like = like or File(b"", 0o755 if path in self.executable else 0o644, *self.install.owner)
                changes[path] = None if data is None else File(data, like.mode, like.uid, like.gid)
        return changes


def plan(
    install: Install,
    patches: Sequence[Patch],
    entry: ManifestEntry,
    read: Callable[[Iterable[str]], Files],
    supply: Supply,
    watched: Iterable[str],
) -> Tree:
    """The `watched` files are in the tree even if no patch names them."""
    info = install.info.rpartition("/")[2]
    record_path = f"{info}/RECORD"
    paths = {record_path, *entry.files, *watched}.union(*(patch.paths() for patch in patches))
    found = dict(read(paths))
    supply.note(found)
    originals, edited, lost = _originals(install, entry, found, content(found[record_path]), supply.get)
    upgraded = f"{info}/METADATA" in entry.files.keys() - lost
    version = original = entry.original_version if upgraded else install.version

    if entry.inputs == _inputs(patches, originals) and entry.version == install.version and not edited + lost:
        # The last commit computed these very bytes, which spares a run without changes all parsing and unpacking.
        statuses = dict(entry.statuses)
        for patch in patches:
            if statuses[patch.name].state == "not_applicable":
                series.not_applicable(patch, statuses[patch.name].reason, install.version)
        same = {path: content(file) for path, file in found.items()}
        version = install.version
        return Tree(
            install, patches, version, original, found, originals, same, set(), statuses, record_path, [], [], True
        )

    executable = {path for patch in patches for path in patch.executables()}
    base: Contents = {}
    for patch in patches:
        if patch.wheel:
            records = [path for path, file in originals.items() if file and path.endswith(".dist-info/RECORD")]
            if original and not records:
                raise Refusal(f"{install.root} has no RECORD of its files, so a wheel can't replace it cleanly.")
            installed = [path for record in records for path in recorded_hashes(content(originals[record]))]
            base, runnable, version = wheel.unpack(whole(supply.get(patch.wheel)), installed)
            executable |= runnable
            unmanaged = read(base.keys() - found.keys())
            found.update(unmanaged)
            originals.update(unmanaged)

    base = {**{path: content(file) for path, file in originals.items()}, **base}
    desired, statuses = series.compute(base, [patch for patch in patches if not patch.wheel], version)
    statuses.update({patch.name: Status("applied", version) for patch in patches if patch.wheel})
    record_path = next((p for p, data in desired.items() if data and p.endswith(".dist-info/RECORD")), record_path)
    edited = [path for path in edited if desired[path] != content(found[path])]
    return Tree(
        install, patches, version, original, found, originals, desired, executable, statuses, record_path, edited, lost
    )


def _inputs(patches: Sequence[Patch], originals: Files) -> str:
    paths = sorted(set().union(*(patch.paths() for patch in patches)))
    return fingerprint([[patch.stored() for patch in patches], [digest(content(originals[path])) for path in paths]])


def _originals(
    install: Install, entry: ManifestEntry, found: Files, record: Data | None, saved: Callable[[str], Data]
) -> tuple[dict[str, File | None], list[str], list[str]]:
    originals, edited, lost = dict(found), [], []
    reinstalled = (digest(record), install.version) != (entry.record, entry.version)
    released: dict[str, str] | None = None
    for path, (original, current) in entry.files.items():
        now = digest(content(found[path]))
        was, theirs = original and original.key, None
        if now != current or reinstalled:
            released = recorded_hashes(record) if released is None else released
            theirs = released.get(path)
            # Another release's file, even if someone has edited it since, has nothing to do with the saved original.
            other = now != current and (not released or released.get(path, was) != was)
            back = now == was != current
            if back or (now and now == theirs) or (reinstalled and (other or not (now or theirs))):
                lost.append(path)  # what is there now is the original
                continue
        try:
            data = original and saved(original.key)
        except Refusal:
            if now or theirs:
                raise
            lost.append(path)  # a site's own file, of which a reinstall can't bring the original back
            continue
        if now != current:
            edited.append(path)
        originals[path] = original and File(data or b"", original.mode, original.uid, original.gid)
    return originals, edited, lost


def diff(path: str, old: Data | None, new: Data | None) -> str:
    names = [f"{side}/{path}" if data is not None else "/dev/null" for side, data in (("a", old), ("b", new))]
    try:
        sides = [b"\0" if len(side or b"") > MAX_DIFF_BYTES else whole(side) for side in (old, new)]
    except OSError:  # it wasn't held, and has been replaced since
        sides = [b"\0"]
    if any(b"\0" in side for side in sides):
        return f"Binary or large files {names[0]} and {names[1]} differ\n"
    before, after = ([line.decode(errors="replace") for line in hunks.split(side)] for side in sides)
    lines = difflib.unified_diff(before, after, names[0], names[1])
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
