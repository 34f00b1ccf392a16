"""Apply a file's part of a unified diff. A hunk may have moved, but must match whole."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, Sequence

from .._base.disk import whole
from .._base.errors import Misfit
from .edits import only
from .records import Contents, FileDiff, Hunk
from .splicing import newline

Lines = Sequence[bytes]

_CONTEXT = 3  # diff's usual lines of context. A hunk with fewer was made at the start or end of its file
# A hunk that has moved is ambiguous unless its second match is more than this many times as far away as its first.
_AMBIGUITY_RATIO = 4


class Match(NamedTuple):
    """Lines of the file, counted from 0, that equal the old or the new side of a hunk."""

    start: int
    stop: int
    done: bool  # the lines equal the hunk's new side, so it is applied here already
    exact: bool  # the line endings match too


def split(data: bytes) -> list[bytes]:
    """Split data into lines as diff does: only at LF, and each line keeps its ending."""
    *ended, rest = data.split(b"\n")
    lines = [line + b"\n" for line in ended]
    if rest:
        lines.append(rest)
    return lines


def apply(tree: Contents, diff: FileDiff) -> Contents:
    """Return the new contents of the files that a diff changes, with None for a deleted one. Raises Misfit.

    A file that has the change already is returned as it is.
    """
    old = _bytes_at(tree, diff.old)
    new = _bytes_at(tree, diff.new)
    if not diff.new:
        deleted = b"".join(line for hunk in diff.hunks for line in _old_lines(hunk))
        if old is not None and not _same_but_for_ends(old, deleted):
            raise Misfit("the diff deletes it, but it has other contents")
        return {diff.old: None}

    source = new if old is None else old
    if source is None and diff.old:
        raise Misfit("there is no such file")
    if diff.hunks and not _old_lines(diff.hunks[0]):
        created = b"".join(_new_lines(diff.hunks[0]))
        if source and not _same_but_for_ends(source, created):
            raise Misfit("the diff creates it, but it is there with other contents")
        return {diff.new: source or created}

    result = _apply_hunks(source or b"", diff.hunks)
    changed: Contents = {diff.new: result}
    if diff.old == diff.new:
        return changed
    if old is not None and new not in (None, result):
        raise Misfit(f"the diff moves {diff.old} onto it, but it is there with other contents")
    if diff.old and not diff.copy:
        changed[diff.old] = None
    return changed


def _bytes_at(tree: Contents, path: str) -> bytes | None:
    data = tree.get(path)
    return None if data is None else whole(data)


def _apply_hunks(source: bytes, hunks: Sequence[Hunk]) -> bytes:
    """Return the source with each hunk applied in turn. One that is applied already is passed over."""
    shift = 0  # how far the lines below the last hunk are from where the diff's old file had them
    for hunk in hunks:
        lines = split(source)
        if hunk.start is None:
            match = _only_match(lines, hunk)
        else:
            match = _nearest_match(lines, hunk, expected=hunk.start - 1 + shift)
        if not match.done:
            source = _apply_at_match(lines, hunk, match, newline(source))
        growth = len(_new_lines(hunk)) - len(_old_lines(hunk))
        shift = match.start + 1 - (hunk.start or 0) + growth
    return source


def _old_lines(hunk: Hunk) -> list[bytes]:
    return [line[1:].encode("latin-1") for line in hunk.lines if line[0] in " -"]


def _new_lines(hunk: Hunk) -> list[bytes]:
    return [line[1:].encode("latin-1") for line in hunk.lines if line[0] in " +"]


def _without_end(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _without_ends(lines: Lines) -> list[bytes]:
    return [_without_end(line) for line in lines]


def _same_but_for_ends(one: bytes, other: bytes) -> bool:
    return _without_ends(split(one)) == _without_ends(split(other))


def _find(lines: Lines, wanted: Lines, exact: bool) -> list[int]:
    """Return each index at which the wanted lines begin. Line ends count only if `exact`."""
    if not wanted:
        return [] if lines else [0]
    if not exact:
        lines = _without_ends(lines)
        wanted = _without_ends(wanted)
    candidates = (start for start, line in enumerate(lines) if line == wanted[0])
    return [start for start in candidates if lines[start : start + len(wanted)] == wanted]


def _describe_hunk(hunk: Hunk) -> str:
    return f"the lines of the hunk at line {hunk.line} of the diff"


def _only_match(lines: Lines, hunk: Hunk) -> Match:
    """Return the single match of a hunk that has no line number, or raise Misfit.

    A match of the old side that lies inside a match of the new side is ignored, since the hunk is applied there
    already.
    """
    old = _old_lines(hunk)
    new = _new_lines(hunk)
    growth = len(new) - len(old)
    for exact in (True, False):
        new_starts = _find(lines, new, exact)
        old_starts = [
            start
            for start in _find(lines, old, exact)
            if not any(0 <= start - new_start <= growth for new_start in new_starts)
        ]
        if old_starts or new_starts:
            break
    if len(new_starts) == 1 and not old_starts:
        return Match(new_starts[0], new_starts[0] + len(new), done=True, exact=exact)
    start = only(old_starts, [index + 1 for index in old_starts], _describe_hunk(hunk))
    return Match(start, start + len(old), done=False, exact=exact)


def _all_matches(lines: Lines, hunk: Hunk) -> list[Match]:
    """Return the matches of the hunk's old side and of its new side.

    Where an exact match starts, matches that need line endings to be ignored are dropped.
    """
    exact = _side_matches(lines, hunk, exact=True)
    loose = _side_matches(lines, hunk, exact=False)
    exact_starts = {match.start for match in exact}
    return exact + [match for match in loose if match.start not in exact_starts]


def _side_matches(lines: Lines, hunk: Hunk, exact: bool) -> list[Match]:
    """Return each place where the lines match the hunk's old side, and then each where they match its new side."""
    old = _old_lines(hunk)
    new = _new_lines(hunk)
    matches = []
    if old != new:  # equal if the hunk changed only whitespace that an editor has since trimmed
        matches += [Match(start, start + len(old), done=False, exact=exact) for start in _find(lines, old, exact)]
    matches += [Match(start, start + len(new), done=True, exact=exact) for start in _find(lines, new, exact)]
    return matches


def _nearest_match(lines: Lines, hunk: Hunk, expected: int) -> Match:
    """Return the match that is clearly the nearest to the expected line index. Raise Misfit if none or several are.

    The result may match the hunk's old side, or its new side, which means that the hunk is applied already. Both kinds
    are ranked together by distance. Otherwise, similar code elsewhere in the file could be edited when the hunk is
    applied already, or be mistaken for the applied hunk when it isn't.
    """
    matches = _all_matches(lines, hunk)
    if not matches:
        raise Misfit(
            f"looked for {_describe_hunk(hunk)}, and found none{_near_miss(lines, _old_lines(hunk), expected)}"
        )
    matches, at_bottom = _narrowed_to_file_ends(matches, hunk, len(lines))

    def distance(match: Match) -> int:
        return abs(match.start - expected)

    best, *others = sorted(matches, key=lambda match: (distance(match), match not in at_bottom))

    def loses_tie_at_file_end(rival: Match) -> bool:
        """Return whether the rival starts where `best` does, but only `best` ends the file as the hunk did."""
        return rival.start == best.start and (rival in at_bottom) != (best in at_bottom)

    rivals = [match for match in others if distance(match) <= _AMBIGUITY_RATIO * distance(best)]
    if not all(map(loses_tie_at_file_end, rivals)):
        candidates = " or ".join(map(_line_of, sorted([best, *rivals[:9]])))
        raise Misfit(f"{_describe_hunk(hunk)} should be at line {expected + 1}, and can be those at {candidates}")
    only_deletes = {line[0] for line in hunk.lines} == {"-"}
    is_whole_file = best.stop - best.start >= len(lines)
    if best.start != expected and only_deletes and not is_whole_file:
        raise Misfit(
            f"{_describe_hunk(hunk)} aren't at line {expected + 1}, and it has no context to tell whether they went"
        )
    return best


def _narrowed_to_file_ends(matches: list[Match], hunk: Hunk, line_count: int) -> tuple[list[Match], list[Match]]:
    """For a hunk that was made at the start or end of its file, prefer the matches at that end, as git does.

    If no match is there, as when other edits have added lines beyond it, the other matches still count. Return the
    remaining matches, and separately those that end the file if the hunk seems to have ended its own.
    """
    signs = "".join(line[0] for line in hunk.lines)
    context_above = len(signs) - len(signs.lstrip(" "))
    context_below = len(signs) - len(signs.rstrip(" "))

    at_top = []
    if hunk.start == 1:
        at_top = [match for match in matches if match.start == 0]
    if at_top:
        matches = at_top

    at_bottom = []
    if context_below < max(context_above, _CONTEXT):
        at_bottom = [match for match in matches if match.stop == line_count]
    if at_bottom and context_above and not context_below:
        matches = at_bottom

    lost_its_bottom = context_below < context_above and not at_bottom
    lost_its_top = context_above < context_below and not at_top
    if lost_its_bottom or lost_its_top:
        # With context missing at one end, one side of the hunk may be contained in the other. Keep the longer match.
        matches = [match for match in matches if not any(_contains(other, match) for other in matches)]
    return matches, at_bottom


def _line_of(match: Match) -> str:
    number = match.start + 1
    return f"{number} (changed already)" if match.done else str(number)


def _contains(outer: Match, inner: Match) -> bool:
    return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop


def _near_miss(lines: Lines, wanted: Lines, expected: int) -> str:
    """Return the end of a message that tells where most of the wanted lines match, and the first that doesn't."""
    start = _likeliest_start(lines, wanted, expected)
    if start is None:
        return ""
    pairs = zip([*_without_ends(lines[start:]), None], _without_ends(wanted))
    differences = ((index, have, want) for index, (have, want) in enumerate(pairs) if have != want)
    index, have, want = next(differences)
    has = "has ended" if have is None else f"has `{have[:200].decode(errors='replace')}`"
    return (
        f". The nearest place starts at line {start + 1}. At line {start + index + 1} the file {has}, "
        f"and the diff expects `{want[:200].decode(errors='replace')}`"
    )


def _likeliest_start(lines: Lines, wanted: Lines, expected: int) -> int | None:
    """Return the index at which the most wanted lines match, ignoring whitespace around them, or None if none does."""
    offsets: dict[bytes, list[int]] = {}  # in the wanted lines, by their text
    for offset, line in enumerate(wanted):
        if line.strip():
            offsets.setdefault(line.strip(), []).append(offset)
    votes: Counter[int] = Counter()
    for index, line in enumerate(lines):
        for offset in offsets.get(line.strip(), ()):
            if index >= offset:
                votes[index - offset] += 1
    if not votes:
        return None
    return min(votes, key=lambda start: (-votes[start], abs(start - expected)))


def _apply_at_match(lines: Lines, hunk: Hunk, match: Match, line_end: bytes) -> bytes:
    """Return the file with the hunk applied at the match.

    Added lines keep the diff's line endings if the match was exact, and otherwise get `line_end`.
    """
    result = list(lines[: match.start])
    remaining = iter(lines[match.start :])
    for line in hunk.lines:
        if line[0] == "+":
            text = line[1:].encode("latin-1")
            if not match.exact and text.endswith(b"\n"):
                text = _without_end(text) + line_end
            result.append(text)
        elif line[0] == " ":
            result.append(next(remaining))
        else:
            next(remaining)
    result += remaining
    # Only the file's last line may lack a line ending.
    ended = [line if line.endswith(b"\n") else line + line_end for line in result[:-1]]
    return b"".join(ended + result[-1:])
