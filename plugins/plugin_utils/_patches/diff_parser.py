"""Read unified diffs as git, diff and quilt write them. Paths stay as the diff spells them."""

from __future__ import annotations

import codecs
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._base.errors import Refusal
from ...module_utils._patching import hunks
from ...module_utils._patching.records import Hunk
from . import pointers

MAX_BYTES = 64 << 20

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_EPOCH = re.compile(r"19(70-01-01|69-12-31) ")  # the time that `diff -N` gives a file that isn't there
# The ends of diff's remarks on caches, backups and version control's folders, which are ignored.
_LITTER = re.compile(r"(__pycache__|\.pyc|\.orig|\.rej|~|: \.git|: \.pc)( differ)?$")
_QUOTED = r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'
_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_COVER_LETTER = re.compile(r"^Subject: \[[^]]*\b0+/\d+\]", re.M)
_BINARY = "a binary file. Put it in a patch folder, under `files`."
_MODE = re.compile(r"(old|new|new file|deleted file) mode (\d+)$")


@dataclass
class Section:
    """What a diff says about one file."""

    line: int
    old: str = ""
    new: str = ""
    created: bool = False
    deleted: bool = False
    move: str = ""  # rename or copy
    executable: bool = False
    new_mode: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    unusable: Refusal | None = None  # why it can't be applied. Raised only if the file is in the package

    def changes_contents(self) -> bool:
        return bool(self.hunks or self.move or self.created or self.deleted or self.unusable)


def read(path: Path) -> list[Section]:
    """Return a diff's sections, one for each file. Only a cover letter from `git format-patch` may have none."""
    pointers.check(path)
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}:1: the file is larger than {MAX_BYTES >> 20} MiB.")
    return _Reader(path, re.sub(b"^" + codecs.BOM_UTF8, b"", path.read_bytes())).sections()


class _Reader:
    """Reads a diff line by line. `at` is the index of the next line."""

    def __init__(self, path: Path, data: bytes) -> None:
        has_crlf_header = re.search(rb"^(@@ -.*|diff --git .*)\r$", data, re.M)
        if has_crlf_header and data.count(b"\n") == data.count(b"\r\n"):
            data = data.replace(b"\r\n", b"\n")  # the diff itself was saved with CRLF, whatever its files have
        if re.search(rb"^\x1b\[[\d;]*m", data, re.M):
            raise Refusal(f"{path}:1: the diff has colour codes. Write it with `--no-color`.")
        self.path = path
        self.at = 0
        self.lines = [line.decode("latin-1") for line in hunks.split(data)]

    def error(self, message: str, line: int = 0) -> Refusal:
        """Return a refusal that names this line, or else the one that is being read."""
        last_line = len(self.lines) or 1
        line = line or min(self.at + 1, last_line)
        return Refusal(f"{self.path}:{line}: {message}")

    def raw_line(self, ahead: int = 0) -> str:
        """Return the next line or a later one, with its ending. Past the end it is empty."""
        index = self.at + ahead
        return self.lines[index] if index < len(self.lines) else ""

    def peek(self, ahead: int = 0) -> str:
        return self.raw_line(ahead).rstrip("\r\n")

    def at_names(self) -> bool:
        """Return whether a file's `---` and `+++` lines come next."""
        return self.peek().startswith("--- ") and self.peek(1).startswith("+++ ")

    def sections(self) -> list[Section]:
        """Read the whole text, and return a section for each file that it changes. Refuse a text without a diff."""
        sections = []
        while self.at < len(self.lines):
            if self.peek().startswith("diff --git "):
                sections.append(self.git_section())
            elif self.at_names():
                sections.append(self.body(Section(self.at + 1)))
            else:
                sections += self.prose()
        if not sections and not _COVER_LETTER.search("".join(self.lines[:100])):
            raise self.error("found no unified diff. Write it with `git diff` or `diff -ruN`, as UTF-8.", 1)
        return sections

    def prose(self) -> list[Section]:
        """Consume one line that is outside any file's section.

        If it is diff's remark on a file that it can't show (`Only in`, `Binary files`), return an unusable section for
        that file. Refuse a stray hunk.
        """
        line = self.peek()
        sections = []
        if re.match(r"@@+ -\d", line):
            raise self.error("a hunk that follows neither a file's `---` and `+++` lines nor another hunk.")
        if only := re.fullmatch(r"Only in (.+): (.+)", line):
            name = self.name(f"{only[1]}/{only[2]}")
            cause = self.error(f"`{line}`: the diff leaves that file out. Write it with `diff -ruN`.")
            sections = [Section(self.at + 1, name, name, unusable=cause)]
        elif binary := re.fullmatch(r"Binary files (.+) and (.+) differ", line):
            old, new = (self.name(name) for name in binary.groups())
            sections = [Section(self.at + 1, old, new, unusable=self.error(_BINARY))]
        self.at += 1
        return [] if _LITTER.search(line) else sections

    def git_section(self) -> Section:
        """Read a section that starts with `diff --git`."""
        section = Section(self.at + 1)
        names = self.peek()[len("diff --git ") :]
        self.at += 1
        moved = {}  # the names after `from` and `to`
        has_mode = False
        while re.match(r"(old|new|deleted|rename|copy|index|(dis)?similarity) ", self.peek()):
            if move := _MOVE.match(self.peek()):
                section.move = move[1]
                moved[move[2]] = self.name(move[3])
            elif mode := _MODE.match(self.peek()):
                if not mode[2].startswith("100"):
                    section.unusable = self.error("a link or a submodule, which a patch can't hold.")
                section.new_mode |= mode[1] == "new"
                section.created |= mode[1] == "new file"
                section.deleted |= mode[1] == "deleted file"
                section.executable = mode[2] == "100755"
                has_mode = True
            self.at += 1
        if self.at_names():
            return self.body(section)
        if self.peek().startswith("@@"):
            self.prose()  # which refuses a hunk here
        if re.match("GIT binary patch|Binary files ", self.peek()):
            section.unusable = self.error(_BINARY)
            self.at += 1
        if section.move and len(moved) == 2:
            section.old = f"a/{moved['from']}"
            section.new = f"b/{moved['to']}"
        elif section.unusable or has_mode:  # the header is `a/X b/X`, and X may hold spaces, so split it in the middle
            section.new = self.name(names[len(names) // 2 + 1 :])
            section.old = section.new
        else:
            raise self.error("no change to this file follows.", section.line)
        return section

    def name(self, text: str) -> str:
        """Return a file's name, without the quotes and escapes that git may have given it."""
        if re.fullmatch(_QUOTED, text):
            text = text[1:-1].encode("latin-1").decode("unicode_escape")
        return os.fsdecode(text.encode("latin-1"))

    def side(self) -> tuple[str, bool]:
        """Read a `---` or `+++` line. Return its name, and whether that stands for no file."""
        name, _, time = self.peek()[4:].partition("\t")
        self.at += 1
        name = name.strip()
        if name == "/dev/null":
            return "", True
        return self.name(name), bool(_EPOCH.match(time))

    def body(self, section: Section) -> Section:
        """Read a file's two names and its hunks into the section."""
        old, old_is_absent = self.side()
        new, new_is_absent = self.side()
        section.old = old or new
        section.new = new or old
        while not section.hunks or self.peek().startswith("@@"):
            section.hunks.append(self.hunk())
        if self.at_stray_hunk_line():
            raise self.error(f"the hunk at line {section.hunks[-1].line} has more lines than its `@@` line says.")
        signs = {line[0] for hunk in section.hunks for line in hunk.lines}
        section.created = old_is_absent and signs == {"+"}
        section.deleted = new_is_absent and signs == {"-"}
        if (not old and not section.created) or (not new and not section.deleted):
            raise self.error("a file on the side of /dev/null has no lines, but the hunk gives it some.", section.line)
        self.mark_if_unusable(section)
        return section

    def at_stray_hunk_line(self) -> bool:
        """Return whether the next line looks like one of a hunk. The `--` before a mail's signature doesn't."""
        line = self.peek()
        return line.startswith(("+", "-", " ")) and line.strip() not in ("", "--") and not self.at_names()

    def mark_if_unusable(self, section: Section) -> None:
        """Mark the section as unusable if a hunk has no context, or if it adds a Git LFS or git-annex pointer."""
        for hunk in section.hunks:
            only_adds = all(line[0] == "+" for line in hunk.lines)
            fills_empty_file = len(section.hunks) == 1 and self.lines[hunk.line - 1].startswith("@@ -0,")
            if only_adds and not fills_empty_file:
                section.unusable = self.error(
                    "the hunk has no context to be found by. Write the diff without -U0.", hunk.line
                )
        first = section.hunks[0]
        if first.start == 0 and pointers.is_one(first.lines[0][1:].encode("latin-1")):
            section.unusable = self.error(f"a pointer to {_BINARY}", section.line)

    def hunk(self) -> Hunk:
        """Read a hunk: its `@@` line, and as many lines as that counts."""
        header = _HUNK.match(self.peek())
        if not header:
            raise self.error("expected a hunk, which starts like `@@ -12,7 +12,8 @@`.")
        start, old_lines_left, new_lines_left = (int(count or 1) for count in header.groups())
        hunk = Hunk(self.at + 1, lines=[], start=start)
        self.at += 1
        while old_lines_left or new_lines_left:
            line = self.raw_line()
            if line in ("\n", "\r\n"):  # an editor has trimmed an empty line of context
                line = f" {line}"
            sign = line[:1]
            if sign in (" ", "-"):
                old_lines_left -= 1
            if sign in (" ", "+"):
                new_lines_left -= 1
            if sign not in (" ", "-", "+") or min(old_lines_left, new_lines_left) < 0:
                raise self.error(f"the hunk at line {hunk.line} doesn't have the lines that its `@@` line counts.")
            self.at += 1
            if self.peek().startswith("\\"):  # "\ No newline at end of file"
                hunk.lines.append(line.rstrip("\n"))
                self.at += 1
            else:
                hunk.lines.append(line.rstrip("\n") + "\n")
        if all(line[0] == " " for line in hunk.lines):
            raise self.error("the hunk changes nothing.", hunk.line)
        return hunk
