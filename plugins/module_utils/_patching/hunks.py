"""Apply a file's part of a unified diff. A hunk may have moved, but must match whole."""

from __future__ import annotations

from collections import Counter
from typing import Callable, NamedTuple, Sequence

from .._base.disk import whole
from .._base.errors import Misfit
from .edits import newline, only
from .records import Contents, FileDiff, Hunk

Lines = Sequence[bytes]

_CONTEXT = 3  # as the tools write it, so that a hunk with less has met an end of the file
_CLEARLY = 4  # a hunk that has moved takes the nearest match only where the next is more than this many times as far


class Match(NamedTuple):
    start: int
    stop: int
    done: bool  # these are the lines that the hunk makes, and not those that it replaces
    exact: bool  # in line ends too


def split(data: bytes) -> list[bytes]:
    """Into lines as diff sees them, for which a lone CR ends none."""
    *ended, rest = data.split(b"\n")
    return [line + b"\n" for line in ended] + ([rest] if rest else [])


def apply(tree: Contents, diff: FileDiff) -> Contents:
    """The files that the diff changes. Those that have the change already come back as they are. Raises Misfit."""
    old, new = (None if tree.get(path) is None else whole(tree[path]) for path in (diff.old, diff.new))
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
    result, moved = source or b"", 0
    for hunk in diff.hunks:
        lines = split(result)
        match = _only_match(lines, hunk) if hunk.start is None else _nearest_match(lines, hunk, hunk.start - 1 + moved)
        result = result if match.done else _replaced(lines, hunk, match, newline(result))
        moved = match.start + 1 - (hunk.start or 0) + len(_side(hunk, "+")) - len(_side(hunk, "-"))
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


def _named(hunk: Hunk) -> str:
    return f"the lines of the hunk at line {hunk.line} of the diff"


def _only_match(lines: Lines, hunk: Hunk) -> Match:
    """For a hunk that doesn't know its line."""
    before, after = _side(hunk, "-"), _side(hunk, "+")
    keys: tuple[Callable[[bytes], bytes], ...] = (bytes, _bare)
    for key in keys:
        done = _find(lines, after, key)
        spare = len(after) - len(before)
        places = [at for at in _find(lines, before, key) if not any(0 <= at - start <= spare for start in done)]
        if places or done:
            break
    if len(done) == 1 and not places:
        return Match(done[0], done[0] + len(after), True, key is bytes)
    at = only(places, [place + 1 for place in places], _named(hunk))
    return Match(at, at + len(before), False, key is bytes)


def _matches(lines: Lines, hunk: Hunk) -> list[Match]:
    """Of either side. Where one matches byte for byte, none that differs in line ends counts at that line."""
    before, after = _side(hunk, "-"), _side(hunk, "+")
    sides = {True: after} if before == after else {False: before, True: after}  # an editor trimmed all that it changed
    exact, loose = (
        [
            Match(at, at + len(side), done, key is bytes)
            for done, side in sides.items()
            for at in _find(lines, side, key)
        ]
        for key in (bytes, _bare)
    )
    starts = {match.start for match in exact}
    return exact + [match for match in loose if match.start not in starts]


def _nearest_match(lines: Lines, hunk: Hunk, expected: int) -> Match:
    """The old and the new lines compete, so that a twin elsewhere is neither edited nor taken for the change."""
    signs = "".join(line[0] for line in hunk.lines)
    above, below = len(signs) - len(signs.lstrip(" ")), len(signs) - len(signs.rstrip(" "))
    matches = _matches(lines, hunk)
    if not matches:
        raise Misfit(f"looked for {_named(hunk)}, and found none{_near_miss(lines, _side(hunk, '-'), expected)}")
    # As git does, hold a hunk to the end of the file that it was made at. But edits may have added lines beyond.
    first = [each for each in matches if not each.start] if hunk.start == 1 else []
    matches = first or matches
    last = [each for each in matches if each.stop == len(lines)] if below < max(above, _CONTEXT) else []
    matches = (last if above and not below else []) or matches
    if (below < above and not last) or (above < below and not first):  # one side is only a part of the other
        matches = [each for each in matches if not any(_holds(other, each) for other in matches)]
    matches.sort(key=lambda each: (abs(each.start - expected), each not in last))
    best = matches[0]
    rivals = [each for each in matches[1:] if abs(each.start - expected) <= _CLEARLY * abs(best.start - expected)]
    if any(each.start != best.start or (each in last) == (best in last) for each in rivals):
        found = (f"{each.start + 1}{' (changed already)' * each.done}" for each in sorted([best, *rivals[:9]]))
        raise Misfit(f"{_named(hunk)} should be at line {expected + 1}, and can be those at {' or '.join(found)}")
    if best.start != expected and set(signs) == {"-"} and best.stop - best.start < len(lines):
        raise Misfit(f"{_named(hunk)} aren't at line {expected + 1}, and it has no context to tell whether they went")
    return best


def _holds(outer: Match, inner: Match) -> bool:
    return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop


def _near_miss(lines: Lines, wanted: Lines, expected: int) -> str:
    """Where most of the lines match, and the first that doesn't."""
    rows: dict[bytes, list[int]] = {}
    for at, line in enumerate(wanted):
        if line.strip():
            rows.setdefault(line.strip(), []).append(at)
    votes = Counter(at - row for at, line in enumerate(lines) for row in rows.get(line.strip(), ()) if at >= row)
    if not votes:
        return ""
    start = min(votes, key=lambda at: (-votes[at], abs(at - expected)))
    found = [*map(_bare, lines[start:]), None]
    at, have, want = next((at, a, b) for at, (a, b) in enumerate(zip(found, map(_bare, wanted))) if a != b)
    has = "has ended" if have is None else f"has `{have[:200].decode(errors='replace')}`"
    return (
        f". The nearest place starts at line {start + 1}. At line {start + at + 1} the file {has}, "
        f"and the diff expects `{want[:200].decode(errors='replace')}`"
    )


def _replaced(lines: Lines, hunk: Hunk, match: Match, end: bytes) -> bytes:
    """New lines end as in the diff where the old ones did, and else with `end`."""
    result, rest = list(lines[: match.start]), iter(lines[match.start :])
    for line in hunk.lines:
        text = line[1:].encode("latin-1")
        if line[0] == "+":
            result.append(text if match.exact or text[-1:] != b"\n" else _bare(text) + end)
        elif line[0] == " ":
            result.append(next(rest))
        else:
            next(rest)
    result += rest
    return b"".join([*(line if line[-1:] == b"\n" else line + end for line in result[:-1]), *result[-1:]])
