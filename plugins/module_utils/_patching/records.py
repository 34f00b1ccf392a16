"""A rendered patch: the plain data that the controller sends and the node stores."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any, Dict, Mapping, NamedTuple, Optional

ENGINE = "engine"  # the family of a wheel, which is laid down like a patch, before all others
SITE = "site"

Contents = Dict[str, Optional[bytes]]  # by path; None where there is no such file


class Place(NamedTuple):
    """Somewhere in a file. Without a kind it is the scope itself, and without a scope the whole file."""

    file: str
    scope: str = ""
    kind: str = ""
    value: str = ""
    last: bool = False
    every: bool = False

    def __str__(self) -> str:
        what = {
            "calls": "a statement that calls",
            "assigns": "a statement that assigns",
            "statement": "the statement",
        }.get(self.kind, f"the {self.kind}")
        parts = [f"{what} `{self.value.strip()}`" if self.kind else "", self.scope or ("" if self.kind else self.file)]
        return " in ".join(filter(None, parts))


class Edit(NamedTuple):
    place: Place
    action: str
    code: str
    versions: str = ""
    when: Place | None = None
    unless: Place | None = None


class Addition(NamedTuple):
    """A whole file. Without data, the file is removed."""

    dest: str
    data: bytes | None
    keep_existing: bool = False
    executable: bool = False


class Hunk(NamedTuple):
    """Its line in the diff, and its lines with their signs and ends. They are bytes, carried as Latin-1."""

    line: int
    lines: list[str]


class FileDiff(NamedTuple):
    """Without `old` the file is new, and without `new` it is deleted."""

    old: str
    new: str
    hunks: list[Hunk]
    copy: bool = False
    executable: bool = False


@dataclass(frozen=True)
class Patch:
    name: str
    family: str
    package: str
    distribution: str
    versions: str = ""
    asked: bool = False  # by name, so that it is refused where a default patch would be not_applicable
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    applies_if: Place | None = None
    satisfied_if: Place | None = None
    files: tuple[Addition, ...] = ()
    edits: tuple[Edit, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    stamp: str = ""
    check: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    wheel: str = ""  # the hash of a wheel that replaces the installed release
    source: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Patch:
        files = tuple(
            Addition(**{**entry, "data": None if entry["data"] is None else base64.b64decode(entry["data"])})
            for entry in data.get("files", ())
        )
        edits = tuple(Edit(**_with_places(entry, "place", "when", "unless")) for entry in data.get("edits", ()))
        names = {key: tuple(data.get(key, ())) for key in ("requires", "conflicts")}
        diffs = tuple(
            FileDiff(**{**entry, "hunks": [Hunk(**hunk) for hunk in entry["hunks"]]}) for entry in data.get("diffs", ())
        )
        parts = {**names, "files": files, "edits": edits, "diffs": diffs}
        return cls(**{**_with_places(data, "applies_if", "satisfied_if"), **parts}, source=data)

    def stored(self) -> dict[str, Any]:
        """Only today's request makes a patch one that was asked for: a stored one may fall out of use."""
        return {**self.source, "asked": False}

    def edited_paths(self) -> set[str]:
        diffed = {path for diff in self.diffs for path in (diff.old, diff.new) if path}
        return diffed | {edit.place.file for edit in self.edits}

    def whole_files(self) -> Contents:
        """The files that the patch dictates, whatever the tree had."""
        return {entry.dest: entry.data for entry in self.files if not entry.keep_existing}

    def executables(self) -> set[str]:
        return {each.dest for each in self.files if each.executable} | {d.new for d in self.diffs if d.executable}

    def written_paths(self) -> set[str]:
        paths = {entry.dest for entry in self.files} | self.edited_paths()
        return paths | {self.stamp} if self.stamp else paths

    def paths(self) -> set[str]:
        """Every file that the patch reads or writes, relative to the folder that holds the package."""
        conditions = [self.applies_if, self.satisfied_if, *(c for e in self.edits for c in (e.when, e.unless))]
        return self.written_paths() | {condition.file for condition in conditions if condition}


def _with_places(data: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: Place(**value) if key in keys and value else value for key, value in data.items()}


def is_inside(path: str, package: str) -> bool:
    parts = path.split("/")
    return len(parts) > 1 and parts[0] == package and not {"", ".", ".."} & set(parts) and "\0" not in path
