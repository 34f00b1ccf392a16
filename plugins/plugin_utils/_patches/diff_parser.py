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
    unusable: Refusal | None = None  # why a patch can't hold it, which matters only inside the package

    def changes_contents(self) -> bool:
        return bool(self.hunks or self.move or self.created or self.deleted or self.unusable)


def read(path: Path) -> list[Section]:
    """Only a cover letter has none."""
    pointers.check(path)
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}:1: the file is larger than {MAX_BYTES >> 20} MiB.")
    return _Reader(path, re.sub(b"^" + codecs.BOM_UTF8, b"", path.read_bytes())).sections()


class _Reader:
    def __init__(self, path: Path, data: bytes) -> None:
        if re.search(rb"^(@@ -.*|diff --git .*)\r$", data, re.M) and data.count(b"\n") == data.count(b"\r\n"):
            data = data.replace(b"\r\n", b"\n")  # the diff itself was saved with CRLF, whatever its files have
        if re.search(rb"^\x1b\[[\d;]*m", data, re.M):
            raise Refusal(f"{path}:1: the diff has colour codes. Write it with `--no-color`.")
        self.path, self.at = path, 0
        self.lines = [line.decode("latin-1") for line in hunks.split(data)]

    def error(self, message: str, line: int = 0) -> Refusal:
        return Refusal(f"{self.path}:{line or min(self.at + 1, len(self.lines) or 1)}: {message}")

    def peek(self, ahead: int = 0) -> str:
        return "".join(self.lines[self.at + ahead : self.at + ahead + 1]).rstrip("\r\n")

    def at_names(self) -> bool:
        return self.peek().startswith("--- ") and self.peek(1).startswith("+++ ")

    def sections(self) -> list[Section]:
        found = []
        while self.at < len(self.lines):
            if self.peek().startswith("diff --git "):
                found.append(self.git_section())
            elif self.at_names():
                found.append(self.body(Section(self.at + 1)))
            else:
                found += self.prose()
        if not found and not _COVER_LETTER.search("".join(self.lines[:100])):
            raise self.error("found no unified diff. Write it with `git diff` or `diff -ruN`, as UTF-8.", 1)
        return found

    def prose(self) -> list[Section]:
        """Pass a line, which may be what `diff` says of a file that it can't show."""
        line, found = self.peek(), []
        if re.match(r"@@+ -\d", line):
            raise self.error("a hunk that follows neither a file's `---` and `+++` lines nor another hunk.")
        if only := re.fullmatch(r"Only in (.+): (.+)", line):
            name = self.name(f"{only[1]}/{only[2]}")
            cause = self.error(f"`{line}`: the diff leaves that file out. Write it with `diff -ruN`.")
            found = [Section(self.at + 1, name, name, unusable=cause)]
        elif binary := re.fullmatch(r"Binary files (.+) and (.+) differ", line):
            old, new = (self.name(name) for name in binary.groups())
            found = [Section(self.at + 1, old, new, unusable=self.error(_BINARY))]
        self.at += 1
        return [] if _LITTER.search(line) else found

    def git_section(self) -> Section:
        section = Section(self.at + 1)
        names = self.peek()[len("diff --git ") :]
        self.at += 1
        moved, moded = {}, False
        while re.match(r"(old|new|deleted|rename|copy|index|(dis)?similarity) ", self.peek()):
            if move := _MOVE.match(self.peek()):
                section.move, moved[move[2]] = move[1], self.name(move[3])
            elif mode := _MODE.match(self.peek()):
                if not mode[2].startswith("100"):
                    section.unusable = self.error("a link or a submodule, which a patch can't hold.")
                section.new_mode |= mode[1] == "new"
                section.created |= mode[1] == "new file"
                section.deleted |= mode[1] == "deleted file"
                section.executable, moded = mode[2] == "100755", True
            self.at += 1
        if self.at_names():
            return self.body(section)
        if self.peek().startswith("@@"):
            self.prose()
        if re.match("GIT binary patch|Binary files ", self.peek()):
            section.unusable = self.error(_BINARY)
            self.at += 1
        if section.move and len(moved) == 2:
            section.old, section.new = f"a/{moved['from']}", f"b/{moved['to']}"
        elif section.unusable or moded:  # its two names are equally long
            section.old = section.new = self.name(names[len(names) // 2 + 1 :])
        else:
            raise self.error("no change to this file follows.", section.line)
        return section

    def name(self, text: str) -> str:
        if re.fullmatch(_QUOTED, text):
            text = text[1:-1].encode("latin-1").decode("unicode_escape")
        return os.fsdecode(text.encode("latin-1"))

    def side(self) -> tuple[str, bool]:
        """The name on a `---` or `+++` line, and whether it stands for no file."""
        name, _, time = self.peek()[4:].partition("\t")
        self.at += 1
        name = name.strip()
        return ("", True) if name == "/dev/null" else (self.name(name), bool(_EPOCH.match(time)))

    def body(self, section: Section) -> Section:
        (old, no_old), (new, no_new) = self.side(), self.side()
        section.old, section.new = old or new, new or old
        while not section.hunks or self.peek().startswith("@@"):
            section.hunks.append(self.hunk())
        if self.peek()[:1] in ("+", "-", " ") and self.peek().strip() not in ("", "--") and not self.at_names():
            raise self.error(f"the hunk at line {section.hunks[-1].line} has more lines than its `@@` line says.")
        signs = {line[0] for hunk in section.hunks for line in hunk.lines}
        section.created, section.deleted = no_old and signs == {"+"}, no_new and signs == {"-"}
        if not (old or section.created) or not (new or section.deleted):
            raise self.error("a file on the side of /dev/null has no lines, but the hunk gives it some.", section.line)
        for hunk in section.hunks:
            if all(line[0] == "+" for line in hunk.lines) and (
                len(section.hunks) > 1 or not self.lines[hunk.line - 1].startswith("@@ -0,")
            ):
                section.unusable = self.error(
                    "the hunk has no context to be found by. Write the diff without -U0.", hunk.line
                )
        if section.hunks[0].start == 0 and pointers.is_one(section.hunks[0].lines[0][1:].encode("latin-1")):
            section.unusable = self.error(f"a pointer to {_BINARY}", section.line)
        return section

    def hunk(self) -> Hunk:
        header = _HUNK.match(self.peek())
        if not header:
            raise self.error("expected a hunk, which starts like `@@ -12,7 +12,8 @@`.")
        start, old, new = (int(count or 1) for count in header.groups())
        hunk = Hunk(self.at + 1, [], start)
        self.at += 1
        while old or new:
            line = "".join(self.lines[self.at : self.at + 1])
            line = f" {line}" if line in ("\n", "\r\n") else line  # an editor has trimmed an empty line of context
            old, new = old - (line[:1] in (" ", "-")), new - (line[:1] in (" ", "+"))
            if line[:1] not in (" ", "-", "+") or min(old, new) < 0:
                raise self.error(f"the hunk at line {hunk.line} doesn't have the lines that its `@@` line counts.")
            unended = self.peek(1).startswith("\\")
            hunk.lines.append(line.rstrip("\n") + ("" if unended else "\n"))
            self.at += 1 + unended
        if all(line[0] == " " for line in hunk.lines):
            raise self.error("the hunk changes nothing.", hunk.line)
        return hunk
