"""Recognise Git LFS and git-annex pointers, the small text files that stand in for large files not yet fetched."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base.errors import Refusal

_REMEDIES = {
    b"version https://git-lfs.github.com/spec/": ("Git LFS", "git lfs pull"),
    b"/annex/objects/": ("git-annex", "git annex get"),
}


def is_one(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is a pointer."""
    return start.startswith(tuple(_REMEDIES))


def check(path: Path) -> None:
    """Refuse a file that is only a pointer, with the command that fetches it."""
    with path.open("rb") as stream:
        start = stream.read(64)
    for prefix, (tool, command) in _REMEDIES.items():
        if start.startswith(prefix):
            raise Refusal(f"{path}:1: a {tool} pointer, not the file itself. Run `{command}` in that checkout.")
