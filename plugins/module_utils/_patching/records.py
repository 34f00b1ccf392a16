"""A rendered patch: the plain data that the controller sends and the node stores."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any, Dict, Mapping, NamedTuple, Optional, Tuple

from .._base.disk import Blob, Data

ENGINE = "engine"  # the family of `bi100_engine_wheel`, which stays when a later run doesn't bring it
SITE = "site"
IF_INSIDE = (
    "If the diff was made inside a package, name that folder: as `NAME -d vllm` in a series file, or as "
    "`diff_directory: vllm` in a patch.yml."
)

Contents = Dict[str, Optional[Data]]  # by path; None where there is no such file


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
            "calls_only": "no calls but",
        }.get(self.kind, f"the {self.kind}")
        parts = [f"{what} `{self.value.strip()}`" if self.kind else "", self.scope or ("" if self.kind else self.file)]
        return " in ".join(filter(None, parts))


Conditions = Tuple[Place, ...]


class Edit(NamedTuple):
    place: Place
    action: str
    code: str
    versions: str = ""
    when: Conditions = ()
    unless: Conditions = ()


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
        """The contents are in Base64, or named by their hash and size."""
        data = entry["data"]
        return cls(**{**entry, "data": base64.b64decode(data) if isinstance(data, str) else data and Blob(*data)})


class Hunk(NamedTuple):
    """Its line in the diff, and its lines with their signs and ends. They are bytes, carried as Latin-1."""

    line: int
    lines: list[str]
    start: int | None = None  # the old file's line that `@@` names; unknown in what the first release stored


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
    origin: str = ""  # where a site's patch lies on the controller
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    applies_if: Conditions = ()  # all
    satisfied_if: Conditions = ()  # any
    notes: tuple[Note, ...] = ()
    files: tuple[Addition, ...] = ()
    edits: tuple[Edit, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    stamp: str = ""
    check: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    rules: int = 1  # for what counts as an edit that is there already. A stored patch keeps its own, and so its result.
    wheel: str = ""  # the hash of a wheel that replaces the installed release
    source: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Patch:
        files = tuple(map(Addition.load, data.get("files", ())))
        edits = tuple(
            Edit(**{**with_conditions(each), "place": Place(**each["place"])}) for each in data.get("edits", ())
        )
        notes = tuple(Note(**with_conditions(each)) for each in data.get("notes", ()))
        names = {key: tuple(data.get(key, ())) for key in ("requires", "conflicts")}
        diffs = tuple(
            FileDiff(**{**entry, "hunks": [Hunk(**hunk) for hunk in entry["hunks"]]}) for entry in data.get("diffs", ())
        )
        parts = {**names, "files": files, "edits": edits, "diffs": diffs, "notes": notes}
        return cls(**{**with_conditions(data), **parts}, source=data)

    def stored(self) -> dict[str, Any]:
        """Only today's request makes a patch one that was asked for: a stored one may fall out of use."""
        return {**{key: value for key, value in self.source.items() if key != "origin"}, "asked": False}

    def edited_paths(self) -> set[str]:
        diffed = {path for diff in self.diffs for path in (diff.old, diff.new) if path}
        return diffed | {edit.place.file for edit in self.edits}

    def whole_files(self) -> Contents:
        """The files that the patch dictates, whatever the tree had."""
        return {entry.dest: entry.data for entry in self.files if not entry.keep_existing}

    def blobs(self) -> list[Blob]:
        return [each.data for each in self.files if isinstance(each.data, Blob)]

    def executables(self) -> set[str]:
        return {each.dest for each in self.files if each.executable} | {d.new for d in self.diffs if d.executable}

    def written_paths(self) -> set[str]:
        paths = {entry.dest for entry in self.files} | self.edited_paths()
        return paths | {self.stamp} if self.stamp else paths

    def paths(self) -> set[str]:
        """Every file that the patch reads or writes, relative to the folder that holds the package."""
        guards = [*(edit.when + edit.unless for edit in self.edits), *(note.when + note.unless for note in self.notes)]
        return self.written_paths() | {
            place.file for each in (self.applies_if, self.satisfied_if, *guards) for place in each
        }


def wheel_name(package: str) -> str:
    return f"{package}_wheel"


def wheel_patch(package: str, distribution: str, key: str) -> dict[str, Any]:
    identity = {"name": wheel_name(package), "family": ENGINE, "package": package, "distribution": distribution}
    return {**identity, "asked": True, "wheel": key}


def with_conditions(data: Mapping[str, Any]) -> dict[str, Any]:
    """One condition is stored as it is, and several as a list."""
    given = {key: data[key] for key in ("when", "unless", "applies_if", "satisfied_if") if key in data}
    lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    return {**data, **{key: tuple(Place(**each) for each in value) for key, value in lists.items()}}


def is_inside(path: str, package: str) -> bool:
    parts = path.split("/")
    return len(parts) > 1 and parts[0] == package and not {"", ".", ".."} & set(parts) and "\0" not in path
