"""Gives a node its own copy of a package that it shared with other nodes, before anything can change that package."""

import shutil
import tempfile
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path


def take(package: str, site: Path, path: list[str]) -> None:
    """Copy the distribution that has `package` into the node's folder `site`, unless it is there already.

    `path` is the search path on which the shared copy is found.
    """
    spec = PathFinder.find_spec(package, path)
    if not (spec and spec.origin and spec.submodule_search_locations):
        return
    shared = Path(spec.origin).parent.parent
    if shared.resolve() == site.resolve():
        return
    names = _installed_with(package, shared)
    if not names:  # the collection refuses to patch a package without metadata, so it needs no copy
        return
    # The package comes last, so that a copy that was interrupted is made again.
    for name in [*sorted(names - {package}), package]:
        if not (site / name).exists():
            _copy_whole(shared / name, site / name)


def _installed_with(package: str, folder: Path) -> set[str]:
    """Return the entries of `folder` that belong to the same distribution as `package`, its metadata included."""
    for distribution in distributions(path=[str(folder)]):
        if f"\n{package}/__init__.py," in f"\n{distribution.read_text('RECORD')}":
            return {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
    return set()


def _copy_whole(source: Path, target: Path) -> None:
    """Copy a file or folder so that it appears whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        copy = shutil.copytree if source.is_dir() else shutil.copy2
        copy(source, f"{scratch}/copy")
        Path(scratch, "copy").rename(target)
