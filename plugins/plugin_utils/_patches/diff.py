"""Read a diff file as a patch: find the package that it changes, and make its paths start with that package."""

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

# Folders that a repository keeps beside its package, and that pip doesn't install. Any other top-level folder may be a
# package.
_NOT_INSTALLED = re.compile(r"tests?|examples?|requirements|docs?|benchmarks?|scripts?|tools?|docker|cmake|csrc")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".cmake", "CMakeLists.txt")
DIRECTORY = r"[A-Za-z_]\w*(/[\w-][\w.-]*)*/?"


@dataclass(frozen=True)
class PathOptions:
    """How to read a diff's paths: how many leading folders to strip (`patch -p`), and which to prepend (`-d`)."""

    strip: int | None = None
    directory: str = ""


class PatchDiff:
    """A diff file, read as a patch.

    `distributions` maps the known packages to their names for pip. `diffs` is empty if the diff changes no installed
    file.
    """

    family = SITE
    requires: tuple[str, ...] = ()
    optional = False

    def __init__(self, path: Path, distributions: Mapping[str, str], options: PathOptions | None = None) -> None:
        self.name = path.stem if path.suffix.lower() in (".patch", ".diff") else path.name
        self.origin = str(path)
        self.diffs: list[dict[str, Any]] = []
        sections = diff_parser.read(path)
        paths = _all_paths(sections, distributions, options or PathOptions())
        top_folders = [name.partition("/")[0] for old, new in paths for name in (new, old) if _may_be_installed(name)]
        known_packages = [top for top in top_folders if top in distributions]
        self.package = next(iter(known_packages or top_folders), "")
        self.distribution = distributions.get(self.package, self.package)
        self.left_out: list[str] = []  # files outside the package, such as tests and docs
        self.modes_left_out: list[str] = []  # files in the package whose change of mode is ignored
        for section, (old, new) in zip(sections, paths):  # noqa: B905 (the node tests load this on 3.8)
            self._take(path, section, old, new)
        if not self.diffs and any(map(_is_code, self.left_out)):
            raise Refusal(
                f"{path}:1: it changes only {_list_names(self.left_out)}, which no installed package has. {IF_INSIDE}"
            )

    def _take(self, path: Path, section: Section, old: str, new: str) -> None:
        """Add one file's changes to `diffs`, and note what of them is left out."""
        touches_package = any(name.startswith(f"{self.package}/") for name in (old, new))
        outside = [name for name in (new, old) if not is_inside(name, self.package)]
        self._check(path, section, outside, touches_package)
        if not touches_package:
            self.left_out.append(new or section.new)
            return
        if section.changes_contents():
            self.diffs.append(_file_diff(section, old, new))
        if section.new_mode and not section.move:
            self.modes_left_out.append(new or section.new)

    def _check(self, path: Path, section: Section, outside: Sequence[str], touches_package: bool) -> None:
        """Refuse a section that can neither be applied nor safely be left out."""
        for name in outside:
            climbs_up = ".." in name.split("/")
            is_installed_code = name.endswith(".py") and _may_be_installed(name)
            if touches_package or climbs_up or is_installed_code:
                where = f"the package {self.package}" if self.package else "any package"
                raise Refusal(
                    f"{path}:{section.line}: `{name}` is outside {where}. A diff changes one installed package, with "
                    f"paths like a/vllm/config.py, so split this one. {IF_INSIDE}"
                )
        if touches_package and section.unusable:
            raise section.unusable

    def notes(self) -> list[dict[str, str]]:
        """Return the note that says what was left out of the diff, if anything was."""
        built = " Nothing is compiled on a node." if any(name.endswith(_COMPILED) for name in self.left_out) else ""
        parts = [_list_names(self.left_out), *(f"the mode of {name}" for name in dict.fromkeys(self.modes_left_out))]
        listed = ", ".join(filter(None, parts))
        return [{"say": f"Left out of the diff: {listed}.{built}"}] if listed else []

    def render(self, variables: Mapping[str, Any], sources: object = None) -> dict[str, Any]:
        """Return the patch as plain data for the node."""
        identity = {"name": self.name, "family": self.family, "package": self.package}
        notes = {"notes": self.notes()} if self.notes() else {}
        return {**identity, "distribution": self.distribution, "diffs": self.diffs, **notes}


def _file_diff(section: Section, old: str, new: str) -> dict[str, Any]:
    """Return one file's section of a diff as the data of a `FileDiff`."""
    return {
        "old": "" if section.created else old,
        "new": "" if section.deleted else new,
        "hunks": [hunk._asdict() for hunk in section.hunks],
        "copy": section.move == "copy",
        "executable": section.executable,
    }


def _may_be_installed(path: str) -> bool:
    """Return whether the path starts with a folder that may be an installed package."""
    top, slash, _ = path.partition("/")
    return bool(slash) and top.isidentifier() and not _NOT_INSTALLED.fullmatch(top)


def _is_code(path: str) -> bool:
    """Return whether a path outside any package is still code: C++ or CUDA source, or a top-level Python module.

    A diff that changes only such files was meant to have an effect, so it is refused rather than skipped.
    """
    return path.endswith(_COMPILED) or (path.endswith(".py") and "/" not in path and path != "setup.py")


def _list_names(names: Sequence[str]) -> str:
    """Return the names as a list for a message. More than three files in one folder are only counted."""
    folders = Counter("".join(name.partition("/")[:2]) for name in names)
    crowded = {folder: count for folder, count in folders.items() if count > 3}
    counted = [f"{count} files in {folder}" for folder, count in crowded.items()]
    single = [name for name in dict.fromkeys(names) if not name.startswith(tuple(crowded))]
    return ", ".join([*counted, *single])


def _all_paths(sections: Sequence[Section], packages: Collection[str], options: PathOptions) -> list[tuple[str, str]]:
    """Return each section's old and new path, rewritten to start with the package's folder."""
    if options.directory:
        folder = options.directory.rstrip("/")
        strip = 1 if options.strip is None else options.strip
        relative = [_paths(section, packages=(), strip=strip) for section in sections]
        return [(f"{folder}/{old}", f"{folder}/{new}") for old, new in relative]
    depth = _checkout_depth(sections, packages) if options.strip is None else options.strip
    return [_paths(section, packages, depth) for section in sections]


def _checkout_depth(sections: Sequence[Section], packages: Collection[str]) -> int | None:
    """Return how many folders to strip from paths like `vllm/vllm/config.py`, or None if there is no such path.

    The first `vllm` there is a checkout that is named like its package. It must be stripped from all paths, or
    `vllm/tests/a.py` would be taken for a file of the package.
    """
    for section in sections:
        parts = re.split("/+", section.new)
        for index, part in enumerate(parts[:-2]):
            if part in packages and part == parts[index + 1]:
                return index + 1
    return None


def _paths(section: Section, packages: Collection[str], strip: int | None) -> tuple[str, str]:
    """Return a section's old and new path, which differ only for a file that is renamed or copied."""
    old = _stripped_path(section.old, packages, strip)
    new = _stripped_path(section.new, packages, strip)
    if section.move:
        return old, new
    # Two names for one file, as in `diff -u x.py.orig x.py` or `diff -ru vllm vllm.new`.
    in_a_package = [name for name in (new, old) if name.partition("/")[0] in packages]
    name = min(in_a_package or (new, old), key=len)
    return name, name


def _stripped_path(name: str, packages: Collection[str], strip: int | None) -> str:
    """Return the path without its first `strip` folders. Their number is guessed where it isn't given."""
    parts = re.split("/+", name)
    if strip is None:
        strip = _guess_strip(parts, packages)
    return "/".join(parts[strip:])


def _guess_strip(parts: Sequence[str], packages: Collection[str]) -> int:
    """Return how many of a path's folders come before the package."""
    sites = [index for index, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    if sites:
        return sites[-1] + 1
    if len(parts) == 1:
        return 0
    is_beside_package = parts[0] in ("a", "b") and _NOT_INSTALLED.fullmatch(parts[1])  # as b/tests/vllm/a.py
    known = [index for index, part in enumerate(parts[:-1]) if part in packages]
    if known and not is_beside_package:
        return known[0]
    return 0 if _NOT_INSTALLED.fullmatch(parts[0]) else 1
