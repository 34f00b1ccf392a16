"""Read a folder of the user's own patches: patch folders, diffs, wheels, and a `series` file that may order them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Union

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import SITE
from .._inputs.yaml_file import unknown
from .diff import DIRECTORY, PatchDiff, PathOptions
from .folder import PatchFolder
from .wheel import PatchWheel

AnyPatch = Union[PatchFolder, PatchDiff, PatchWheel]  # noqa: UP007 (the node tests load this file on Python 3.8)
MAX_SERIES_BYTES = 1 << 20

_DIFFS = (".patch", ".diff")
_WHEEL = ".whl"


def read(folder: Path, distributions: Mapping[str, str], warn: Callable[[str], None]) -> list[AnyPatch]:
    """Return the patches in a folder, in order. The folder may also be one patch itself."""
    if not folder.is_dir():
        raise Refusal(f"bi100_patch_dirs names {folder}, which is not a folder on the controller.")
    if (folder / "patch.yml").exists():
        return [PatchFolder(folder.absolute(), SITE)]
    patches: list[AnyPatch] = []
    for path, options in _ordered_paths(folder, warn).items():
        patch = _patch(path, distributions, options)
        if isinstance(patch, PatchDiff) and not patch.diffs:
            why = "it changes no installed file" if patch.left_out else "it is a cover letter"
            warn(f"{path} is left out: {why}.")
        else:
            patches.append(patch)
    return patches


def _ordered_paths(folder: Path, warn: Callable[[str], None]) -> dict[Path, PathOptions]:
    """Return the folder's patches in order, each with its options.

    Warn of files that look like patches but are skipped.

    With a `series` file, its entries come first, followed by the unlisted patch folders and wheels. Without one, all
    are sorted by name.
    """
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__pycache__")))
    series = next((path for path in entries if path.name.lower() in ("series", "series.txt")), None)
    ordered = dict(_series(series)) if series else {}
    for path in entries:
        if any(path == listed or path in listed.parents for listed in ordered):
            continue
        suffix = path.suffix.lower()
        if path.is_dir() or suffix == _WHEEL or (suffix in _DIFFS and not series):
            ordered[path] = PathOptions()
        elif series and suffix in _DIFFS:
            if path.name.encode() not in series.read_bytes():  # no warning for a diff that `series` has commented out
                warn(f"{path} is left out, because {series} doesn't list it.")
        elif suffix in (".yml", ".yaml", ".py") or any(inner in _DIFFS for inner in path.suffixes):
            warn(f"{path} is left out: a patch is a folder with a patch.yml, or a file that ends in .patch or .diff.")
    return ordered


def _patch(path: Path, distributions: Mapping[str, str], options: PathOptions) -> AnyPatch:
    if path.is_dir():
        return _folder(path)
    if path.suffix.lower() == _WHEEL:
        return PatchWheel(path, SITE)
    return PatchDiff(path, distributions, options)


def _folder(path: Path) -> PatchFolder:
    """Return the patch in a folder, and refuse one that has no patch.yml."""
    if not (path / "patch.yml").is_file():
        yaml_files = [entry.name for entry in sorted(path.iterdir()) if re.search(r"\.ya?ml", entry.name, re.I)]
        remedy = f"Rename {yaml_files[0]}" if yaml_files else "Write one"
        raise Refusal(f"{path}/patch.yml:1: there is no such file. {remedy}, or move the folder out of {path.parent}.")
    return PatchFolder(path, SITE)


def _series(path: Path) -> Iterator[tuple[Path, PathOptions]]:
    """Yield each patch that a `series` file lists, with its options.

    The format is quilt's: each line names a patch, optionally with `-pN` and `-d FOLDER`, and `#` starts a comment.
    """
    if path.stat().st_size > MAX_SERIES_BYTES:
        raise Refusal(f"{path}:1: the file is larger than {MAX_SERIES_BYTES >> 20} MiB.")
    seen = set()
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        uncommented = re.sub(r"(^|\s)#.*", "", line).strip()
        name, *options = re.split(r"\s+(?=-\w+(?:\s|$)|--directory\b)", uncommented)
        if not name:
            continue
        if "\ufffd" in name or "\0" in name:
            raise Refusal(f"{path}:{number}: not UTF-8. Save the file as UTF-8.")
        patch = path.parent / name
        if len(name) > 255 or not patch.exists():
            known = [entry.name for entry in path.parent.iterdir() if entry != path]
            raise Refusal(f"{path}:{number}: {unknown('patch', name[:255], known)}")
        if patch in seen:
            raise Refusal(f"{path}:{number}: `{name}` is listed twice.")
        seen.add(patch)
        yield patch, _path_options(options, f"{path}:{number}")


def _path_options(options: Sequence[str], where: str) -> PathOptions:
    """Read the options on one line of a `series`. `where` names that line in an error."""
    given = PathOptions()
    for option in options:
        if re.fullmatch(r"-p[0-9]{1,2}", option):
            given = replace(given, strip=int(option[2:]))
        elif folder := re.fullmatch(rf"(?:-d\s*|--directory[=\s]\s*)({DIRECTORY})", option):
            given = replace(given, directory=folder[1])
        else:
            raise Refusal(f"{where}: the options are -pN and -d with a package's folder, not `{option}`.")
    return given
