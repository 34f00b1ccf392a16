"""The directives of one nginx file, and marking its `server` lines `down`. Nothing here touches a disk."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from .addresses import Endpoint

# As nginx reads it: `#` and quotes count only at the start of a word, and `${` opens no block.
_QUOTED = rb""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(rb"#[^\n]*|[;{}]|%s|(?:\\.|\$\{|[^\s;{\\])+" % _QUOTED, re.S)
_LUA_TOKEN = re.compile(rb"(?:--)?\[(=*)\[.*?\]\1\]|--[^\n]*|%s|[{}]" % _QUOTED, re.S)
_MARK = b" down"


@dataclass(frozen=True)
class DirectiveWord:
    """A word without its quotes, and where it stands in its file."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Directive:
    """A statement, or the head of a block. Directives compare by identity, so two equal lines stay distinct."""

    path: Path
    block: Directive | None  # the enclosing block, which may be in a file that includes this one
    words: Sequence[DirectiveWord]

    @property
    def name(self) -> str:
        return self.words[0].text if self.words else ""

    @property
    def value(self) -> str:
        """Return its last word."""
        return self.words[-1].text if self.words else ""

    def is_in(self, *names: str) -> bool:
        """Return whether the block that directly holds it has one of these names."""
        return bool(self.block and self.block.name in names)

    def blocks(self) -> Iterator[Directive]:
        """Yield the blocks around it, from the inside."""
        if self.block:
            yield self.block
            yield from self.block.blocks()


@dataclass(frozen=True)
class ServerLine:
    """A `server` directive in an `upstream` block."""

    line: Directive
    upstream: Directive

    @property
    def address(self) -> str:
        return self.line.words[1].text

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.of(self.address)

    def has(self, flag: str) -> bool:
        return any(word.text == flag for word in self.line.words[2:])


def directives(config: bytes, path: Path, block: Directive | None = None) -> Iterator[Directive]:
    """Yield each directive that ends with a semicolon. `block` is the block that includes this file, if any."""
    words: list[DirectiveWord] = []
    position = 0
    while token := _TOKEN.search(config, position):
        text = token[0]
        position = token.end()
        if text == b";" and words:
            yield Directive(path, block, words)
        elif text == b"{" and words and words[0].text.endswith("_by_lua_block"):
            position = _end_of_lua(config, position)
        elif text == b"{":
            block = Directive(path, block, words)
        elif text == b"}" and block:
            block = block.block
        if text in (b";", b"{", b"}"):
            words = []
        elif not text.startswith(b"#"):
            words.append(DirectiveWord(os.fsdecode(_unquoted(text)), token.start(), token.end()))


def _unquoted(word: bytes) -> bytes:
    return word[1:-1] if word.startswith((b'"', b"'")) else word


def _end_of_lua(config: bytes, start: int) -> int:
    """Return the position after an OpenResty `*_by_lua_block`, skipping braces in Lua's comments and strings."""
    depth = 1
    for token in _LUA_TOKEN.finditer(config, start):
        if token[0] == b"{":
            depth += 1
        elif token[0] == b"}":
            depth -= 1
        if depth == 0:
            return token.end()
    return len(config)


def servers(all_directives: Iterable[Directive]) -> list[ServerLine]:
    """Return the `server` lines of all upstreams that have a network address."""
    lines = []
    for directive in all_directives:
        is_server = directive.name == "server" and len(directive.words) > 1
        if is_server and directive.block and directive.is_in("upstream"):
            lines.append(ServerLine(directive, directive.block))
    return [server for server in lines if not server.address.startswith("unix:")]


def marked(config: bytes, down: Iterable[ServerLine], up: Iterable[ServerLine]) -> bytes:
    """Return the file with `down` added to the lines in `down`, and removed from those in `up`.

    Adding it and removing it again restores the exact bytes.
    """
    edits = set()  # (start, end, new text). A set, since a file that is included twice lists each line twice
    for server in down:
        if not server.has("down"):
            end = server.line.words[-1].end
            edits.add((end, end, _MARK))
    for server in up:
        for word in server.line.words[2:]:
            if word.text == "down":
                follows_a_blank = config[word.start - 1] in b" \t"
                start = word.start - 1 if follows_a_blank else word.start
                edits.add((start, word.end, b""))
    for start, end, text in sorted(edits, reverse=True):
        config = config[:start] + text + config[end:]
    return config
