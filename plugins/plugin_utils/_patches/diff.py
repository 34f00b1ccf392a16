"""A diff file as a patch: which package it changes, and its paths from that package on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import IF_INSIDE, SITE, is_inside
from . import diff_parser
from .diff_parser import Section

# What a repository keeps beside its package. A folder of Python files with any other name may be a package itself.
_NOT_INSTALLED = re.compile(r"tests?|examples?|requirements|docs?|benchmarks?|scripts?|tools?|docker|cmake|csrc")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".cmake", "CMakeLists.txt")
DIRECTORY = r"[A-Za-z_]\w*(/[\w-][\w.-]*)*/?"


@dataclass(frozen=True)
class Options:
    """As patch's `-p` and `-d`: the folders to take off each path, and the one to put before it."""

    strip: int | None = None
    directory: str = ""


class PatchDiff:
    """`distributions` has the packages that are known by name. A diff with nothing for a package has no `diffs`."""

    family = SITE
    requires: tuple[str, ...] = ()
    optional = False

    def __init__(self, path: Path, distributions: Mapping[str, str], options: Options | None = None) -> None:
        self.name = path.stem if path.suffix.lower() in (".patch", ".diff") else path.name
        self.origin = str(path)
        self.diffs: list[dict[str, Any]] = []
        sections = diff_parser.read(path)
        paths = _all_paths(sections, distributions, options or Options())
        tops = [name.partition("/")[0] for old, new in paths for name in (new, old) if _may_be_installed(name)]
        self.package = next((top for top in tops if top in distributions), "".join(tops[:1]))
        self.distribution = distributions.get(self.package, self.package)
        self.left_out: list[str] = []
        self.modes_left_out: list[str] = []  # of files that are in the package
        for section, (old, new) in zip(sections, paths):  # noqa: B905 (the node tests load this on 3.8)
            inside = [name for name in (old, new) if name.startswith(f"{self.package}/")]
            self._check(path, section, [name for name in (new, old) if not is_inside(name, self.package)], bool(inside))
            if inside and section.changes_contents():
                self.diffs.append(_file_diff(section, old, new))
            if not inside or (section.new_mode and not section.move):
                (self.modes_left_out if inside else self.left_out).append(new or section.new)
        if not self.diffs and any(map(_is_code, self.left_out)):
            raise Refusal(
                f"{path}:1: it changes only {_listed(self.left_out)}, which no installed package has. {IF_INSIDE}"
            )

    def _check(self, path: Path, section: Section, outside: Sequence[str], touches: bool) -> None:
        for name in outside:
            if touches or ".." in name.split("/") or (name.endswith(".py") and _may_be_installed(name)):
                where = f"the package {self.package}" if self.package else "any package"
                raise Refusal(
                    f"{path}:{section.line}: `{name}` is outside {where}. A diff changes one installed package, with "
                    f"paths like a/vllm/config.py, so split this one. {IF_INSIDE}"
                )
        if touches and section.unusable:
            raise section.unusable

    def notes(self) -> list[dict[str, str]]:
        built = " Nothing is compiled on a node." if any(name.endswith(_COMPILED) for name in self.left_out) else ""
        parts = [_listed(self.left_out), *(f"the mode of {name}" for name in dict.fromkeys(self.modes_left_out))]
        listed = ", ".join(filter(None, parts))
        return [{"say": f"Left out of the diff: {listed}.{built}"}] if listed else []

    def render(self, variables: Mapping[str, Any], sources: object = None) -> dict[str, Any]:
        identity = {"name": self.name, "family": self.family, "package": self.package}
        notes = {"notes": self.notes()} if self.notes() else {}
        return {**identity, "distribution": self.distribution, "diffs": self.diffs, **notes}


def _file_diff(section: Section, old: str, new: str) -> dict[str, Any]:
    return {
        "old": "" if section.created else old,
        "new": "" if section.deleted else new,
        "hunks": [hunk._asdict() for hunk in section.hunks],
        "copy": section.move == "copy",
        "executable": section.executable,
    }


def _may_be_installed(path: str) -> bool:
    top, slash, _ = path.partition("/")
    return bool(slash) and top.isidentifier() and not _NOT_INSTALLED.fullmatch(top)


def _is_code(path: str) -> bool:
    """Whether a diff that has only this was meant to change what runs."""
    return path.endswith(_COMPILED) or (path.endswith(".py") and "/" not in path and path != "setup.py")


def _listed(names: Sequence[str]) -> str:
    """Many files stand by their folders."""
    folders = Counter("".join(name.partition("/")[:2]) for name in names)
    many = {folder: count for folder, count in folders.items() if count > 3}
    single = (name for name in dict.fromkeys(names) if not name.startswith(tuple(many)))
    return ", ".join([*(f"{count} files in {folder}" for folder, count in many.items()), *single])


def _all_paths(sections: Sequence[Section], packages: Collection[str], options: Options) -> list[tuple[str, str]]:
    if options.directory:
        folder, strip = options.directory.rstrip("/"), 1 if options.strip is None else options.strip
        return [(f"{folder}/{old}", f"{folder}/{new}") for old, new in (_paths(each, (), strip) for each in sections)]
    # A checkout is named like its package, and its other folders aren't inside that.
    spelt = (re.split("/+", section.new) for section in sections)
    doubled = (at + 1 for parts in spelt for at, part in enumerate(parts[:-2]) if part == parts[at + 1] in packages)
    depth = next(doubled, None) if options.strip is None else options.strip
    return [_paths(section, packages, depth) for section in sections]


def _paths(section: Section, packages: Collection[str], strip: int | None) -> tuple[str, str]:
    old, new = (_stripped(name, packages, strip) for name in (section.old, section.new))
    if section.move:
        return old, new
    # Two names for one file, as in `diff -u x.py.orig x.py` or `diff -ru vllm vllm.new`.
    name = min(new, old, key=lambda name: (name.partition("/")[0] not in packages, len(name)))
    return name, name


def _stripped(name: str, packages: Collection[str], strip: int | None) -> str:
    parts = re.split("/+", name)
    if strip is not None:
        return "/".join(parts[strip:])
    sites = [at + 1 for at, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    beside = parts[0] in ("a", "b") and _NOT_INSTALLED.fullmatch("".join(parts[1:2]))  # as b/tests/vllm/a.py
    known = [at for at, part in enumerate(parts[:-1]) if part in packages and not beside]
    prefixed = len(parts) > 1 and not _NOT_INSTALLED.fullmatch(parts[0])
    return "/".join(parts[(sites[-1:] or known or [int(prefixed)])[0] :])
