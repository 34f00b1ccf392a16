"""A rendered patch: the plain data that the controller sends and the node stores."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any, Dict, Mapping, NamedTuple, Optional, Tuple

from .._base.disk import Blob, Data

ENGINE = "engine"  # the family of `bi100_engine_wheel`, which stays installed if a later run omits it
SITE = "site"  # the family of all of the user's own patches
IF_INSIDE = (
    "If the diff was made inside a package, name that folder: as `NAME -d vllm` in a series file, or as "
    "`diff_directory: vllm` in a patch.yml."
)
_KIND_WORDS = {
    "calls": "a statement that calls",
    "assigns": "a statement that assigns",
    "statement": "the statement",
    "calls_only": "no calls but",
}

Contents = Dict[str, Optional[Data]]  # by path; None where there is no such file


class Location(NamedTuple):
    """A place in a file, where an edit is made or a condition is tested.

    `scope` is the dotted name of a class or function, or empty for the whole file. `kind` says how to look for `value`
    in it, such as `calls` or `text`. Without a kind, the place is the scope itself.
    """

    file: str
    scope: str = ""
    kind: str = ""
    value: str = ""
    last: bool = False  # use the scope's top-level statement that holds the last match
    every: bool = False  # wrap every match, instead of requiring a single one

    def __str__(self) -> str:
        if not self.kind:
            return self.scope or self.file
        what = _KIND_WORDS.get(self.kind, f"the {self.kind}")
        described = f"{what} `{self.value.strip()}`"
        return f"{described} in {self.scope}" if self.scope else described


Conditions = Tuple[Location, ...]


class Edit(NamedTuple):
    """A change at one place, which is made where all of `when` and none of `unless` hold."""

    place: Location
    action: str
    code: str
    versions: str = ""
    when: Conditions = ()
    unless: Conditions = ()

    @classmethod
    def load(cls, entry: Mapping[str, Any]) -> Edit:
        return cls(**{**with_conditions(entry), "place": Location(**entry["place"])})


class Note(NamedTuple):
    """Something to tell the operator, where all of `when` and none of `unless` hold."""

    say: str
    when: Conditions = ()
    unless: Conditions = ()


class Addition(NamedTuple):
    """A whole file. Without data, the file is removed."""

    dest: str
    data: Data | None
    keep_existing: bool = False
    executable: bool = False

    @classmethod
    def load(cls, entry: Mapping[str, Any]) -> Addition:
        """Build an addition from its JSON form."""
        data = entry["data"]  # None for a file that is removed
        if isinstance(data, str):
            data = base64.b64decode(data)
        elif data:  # the contents' hash and size
            data = Blob(*data)
        return cls(**{**entry, "data": data})


class Hunk(NamedTuple):
    """One `@@` section of a diff."""

    line: int  # its line number in the diff file
    lines: list[str]  # with their +/- signs and line endings. They are bytes, decoded as Latin-1 for JSON
    start: int | None = None  # its first line in the old file. None in hunks that our first release stored


class FileDiff(NamedTuple):
    """One file's part of a diff. Without `old` the file is new, and without `new` it is deleted."""

    old: str
    new: str
    hunks: list[Hunk]
    copy: bool = False
    executable: bool = False

    @classmethod
    def load(cls, entry: Mapping[str, Any]) -> FileDiff:
        return cls(**{**entry, "hunks": [Hunk(**hunk) for hunk in entry["hunks"]]})


@dataclass(frozen=True)
class Patch:
    """One patch, rendered for one node. Most fields are the keys of patch.yml: see docs/writing-patches.md."""

    name: str
    family: str
    package: str
    distribution: str
    versions: str = ""
    # The user chose it. If it doesn't apply, the run is refused, whereas a default patch is skipped.
    asked: bool = False
    origin: str = ""  # the path of a user's patch on the controller
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    applies_if: Conditions = ()  # the patch applies only if all of these hold
    satisfied_if: Conditions = ()  # the files have the change already if any of these holds
    notes: tuple[Note, ...] = ()
    files: tuple[Addition, ...] = ()
    edits: tuple[Edit, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    stamp: str = ""  # the path of a JSON file that tells the patched code its generation and runtime folder
    check: str = ""  # the Python module that the probe runs for this patch
    environment: Mapping[str, str] = field(default_factory=dict)
    # The version of `effects.Rules`, which decide whether an edit is there already. A stored patch keeps its version,
    # so that applying it again gives the same bytes.
    rules: int = 1
    wheel: str = ""  # the hash of a wheel that replaces the installed release
    source: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # the data given to `load`

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Patch:
        fields = with_conditions(data)
        fields["requires"] = tuple(data.get("requires", ()))
        fields["conflicts"] = tuple(data.get("conflicts", ()))
        fields["files"] = tuple(map(Addition.load, data.get("files", ())))
        fields["edits"] = tuple(map(Edit.load, data.get("edits", ())))
        fields["diffs"] = tuple(map(FileDiff.load, data.get("diffs", ())))
        fields["notes"] = tuple(Note(**with_conditions(note)) for note in data.get("notes", ()))
        return cls(**fields, source=data)

    def stored(self) -> dict[str, Any]:
        """Return the form in which a node stores the patch: without its `origin`, and with `asked` cleared.

        So a stored patch that no longer applies, as after an upgrade, is skipped rather than refused.
        """
        data = {key: value for key, value in self.source.items() if key != "origin"}
        data["asked"] = False
        return data

    def edited_paths(self) -> set[str]:
        diffed = {path for diff in self.diffs for path in (diff.old, diff.new) if path}
        return diffed | {edit.place.file for edit in self.edits}

    def whole_files(self) -> Contents:
        """Return the files that the patch writes whole or deletes, whatever they held before."""
        return {file.dest: file.data for file in self.files if not file.keep_existing}

    def blobs(self) -> list[Blob]:
        """Return the contents that the patch names by their hash."""
        return [file.data for file in self.files if isinstance(file.data, Blob)]

    def executables(self) -> set[str]:
        added = {file.dest for file in self.files if file.executable}
        return added | {diff.new for diff in self.diffs if diff.executable}

    def written_paths(self) -> set[str]:
        paths = {file.dest for file in self.files} | self.edited_paths()
        if self.stamp:
            paths.add(self.stamp)
        return paths

    def paths(self) -> set[str]:
        """Return every file that the patch reads or writes, relative to the folder that holds the package."""
        conditions = [*self.applies_if, *self.satisfied_if]
        for edit in self.edits:
            conditions += edit.when + edit.unless
        for note in self.notes:
            conditions += note.when + note.unless
        return self.written_paths() | {condition.file for condition in conditions}


def wheel_name(package: str) -> str:
    return f"{package}_wheel"


def wheel_patch(package: str, distribution: str, key: str) -> dict[str, Any]:
    """Return the data of the patch that installs the engine's wheel, whose hash is `key`."""
    identity = {"name": wheel_name(package), "family": ENGINE, "package": package, "distribution": distribution}
    return {**identity, "asked": True, "wheel": key}


def with_conditions(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the data with each field of conditions as a tuple of `Location`.

    In the data, such a field is either one condition or a list of them.
    """
    fields = dict(data)
    for key in ("when", "unless", "applies_if", "satisfied_if"):
        if key in data:
            conditions = data[key] if isinstance(data[key], list) else [data[key]]
            fields[key] = tuple(Location(**condition) for condition in conditions)
    return fields


def is_inside(path: str, package: str) -> bool:
    """Return whether a path lies in the package's folder, and has no empty, `.` or `..` part."""
    parts = path.split("/")
    is_plain = "\0" not in path and not any(part in ("", ".", "..") for part in parts)
    return is_plain and len(parts) > 1 and parts[0] == package
