"""A diff file as a patch: which package it changes, and its paths from that package on."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import SITE, is_inside
from . import diff_parser
from .diff_parser import Section


class PatchDiff:
    """`distributions` has the packages that are known by name, and `strip` is the `-p` of a series."""

    family = SITE
    requires: tuple[str, ...] = ()
    optional = False

    def __init__(self, path: Path, distributions: Mapping[str, str], strip: int | None = None) -> None:
        self.name = path.stem if path.suffix.lower() in (".patch", ".diff") else path.name
        self.origin = str(path)
        self.package, self._diffs = read(path, distributions, strip)
        self.distribution = distributions.get(self.package, self.package)

    def render(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        identity = {"name": self.name, "family": self.family, "package": self.package}
        return {**identity, "distribution": self.distribution, "diffs": self._diffs}


def read(path: Path, packages: Collection[str], strip: int | None = None) -> tuple[str, list[dict[str, Any]]]:
    """The one package that the diff changes, and the data of its `FileDiff`s."""
    sections = diff_parser.read(path)
    tops = [_paths(section, packages, strip)[1].partition("/")[0] for section in sections]
    package = next((top for top in tops if top in packages), tops[0])
    diffs = []
    for section in sections:
        old, new = _paths(section, packages, strip)
        for name, spelt in ((new, section.new), (old, section.old)):
            if not (package.isidentifier() and is_inside(name, package)):
                where = f"the package {package}" if package in packages else "any package"
                raise Refusal(
                    f"{path}:{section.line}: `{spelt}` is outside {where}. "
                    "A diff changes one installed package, with paths like a/vllm/config.py."
                )
        diffs.append(
            {
                "old": "" if section.created else old,
                "new": "" if section.deleted else new,
                "hunks": [hunk._asdict() for hunk in section.hunks],
                "copy": section.move == "copy",
                "executable": section.executable,
            }
        )
    return package, diffs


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
    known = [at for at, part in enumerate(parts[:-1]) if part in packages]
    start = (sites[-1:] or known or [1])[0]
    return "/".join(parts[start + (start in known and start + 1 in known) :])  # a checkout is named like its package
