"""Apply a file's part of a unified diff. A hunk may have moved, but must match whole and once."""

from __future__ import annotations

from typing import Callable, Sequence

from .._base.errors import Misfit
from .edits import newline, only
from .records import Contents, FileDiff, Hunk

Lines = Sequence[bytes]


def split(data: bytes) -> list[bytes]:
    """Into lines as diff sees them, for which a lone CR ends none."""
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def apply(tree: Contents, diff: FileDiff) -> Contents:
    """The files that the diff changes. Those that have the change already come back as they are. Raises Misfit."""
    old, new = tree.get(diff.old), tree.get(diff.new)
    if not diff.new:
        if old is not None and not _same(old, b"".join(line for hunk in diff.hunks for line in _side(hunk, "-"))):
            raise Misfit("the diff deletes it, but it has other contents")
        return {diff.old: None}
    source = new if old is None else old
    if source is None and diff.old:
        raise Misfit("there is no such file")
    if diff.hunks and not _side(diff.hunks[0], "-"):
        result = b"".join(_side(diff.hunks[0], "+"))
        if source and not _same(source, result):
            raise Misfit("the diff creates it, but it is there with other contents")
        return {diff.new: source or result}
    result = source or b""
    for hunk in diff.hunks:
        result = _apply_hunk(result, hunk)
    if diff.old == diff.new:
        return {diff.new: result}
    if old is not None and new not in (None, result):
        raise Misfit(f"the diff moves {diff.old} onto it, but it is there with other contents")
    return {diff.new: result, **({diff.old: None} if diff.old and not diff.copy else {})}


def _side(hunk: Hunk, sign: str) -> list[bytes]:
    return [line[1:].encode("latin-1") for line in hunk.lines if line[0] in (" ", sign)]


def _bare(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _same(one: bytes, other: bytes) -> bool:
    return list(map(_bare, split(one))) == list(map(_bare, split(other)))


def _find(lines: Lines, wanted: Lines, key: Callable[[bytes], bytes]) -> list[int]:
    lines, wanted = list(map(key, lines)), list(map(key, wanted))
    if not wanted:
        return [] if lines else [0]
    return [at for at, line in enumerate(lines) if line == wanted[0] and lines[at : at + len(wanted)] == wanted]


def _apply_hunk(source: bytes, hunk: Hunk) -> bytes:
    """Byte for byte if it can be done, and else without regard to line ends, which are then the file's."""
    lines, before, after = split(source), _side(hunk, "-"), _side(hunk, "+")
    keys: tuple[Callable[[bytes], bytes], ...] = (bytes, _bare)
    for key in keys:
        done = _find(lines, after, key)
        spare = len(after) - len(before)
        places = [at for at in _find(lines, before, key) if not any(0 <= at - start <= spare for start in done)]
        if places or done:
            break
    if len(done) == 1 and not places:
        return source
    at = only(places, [place + 1 for place in places], f"the lines of the hunk at line {hunk.line} of the diff")
    result, rest = lines[:at], iter(lines[at:])
    for line in hunk.lines:
        text = line[1:].encode("latin-1")
        if line[0] == "+":
            result.append(text if key is bytes or text[-1:] != b"\n" else _bare(text) + newline(source))
        elif line[0] == " ":
            result.append(next(rest))
        else:
            next(rest)
    result += rest
    return b"".join([*(line if line[-1:] == b"\n" else line + newline(source) for line in result[:-1]), *result[-1:]])
