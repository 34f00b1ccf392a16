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
class Word:
    text: str
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Directive:
    """A statement, or the head of a block. It equals only itself."""

    path: Path
    block: Directive | None  # the one that holds it, which may be in the file that includes this one
    words: Sequence[Word]

    @property
    def name(self) -> str:
        return self.words[0].text if self.words else ""

    @property
    def value(self) -> str:
        """Its last word."""
        return self.words[-1].text if self.words else ""

    def is_in(self, *names: str) -> bool:
        return bool(self.block and self.block.name in names)

    def blocks(self) -> Iterator[Directive]:
        """Yield those around it, from the inside."""
        if self.block:
            yield self.block
            yield from self.block.blocks()


@dataclass(frozen=True)
class Server:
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
    """Yield each that ends with a semicolon. `block` is where the file is included."""
    words: list[Word] = []
    position = 0
    while token := _TOKEN.search(config, position):
        text, position = token[0], token.end()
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
            words.append(Word(os.fsdecode(text[1:-1] if text[:1] in b"\"'" else text), *token.span()))


def _end_of_lua(config: bytes, start: int) -> int:
    """Return the position after a block of OpenResty's, in which Lua's rules for comments and braces hold."""
    depth = 1
    for token in _LUA_TOKEN.finditer(config, start):
        depth += {b"{": 1, b"}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(config)


def servers(found: Iterable[Directive]) -> list[Server]:
    """Return the lines of all upstreams that have a network address."""
    lines = (each for each in found if each.name == "server" and each.words[1:])
    listed = (Server(each, each.block) for each in lines if each.block and each.is_in("upstream"))
    return [each for each in listed if not each.address.startswith("unix:")]


def marked(config: bytes, down: Iterable[Server], up: Iterable[Server]) -> bytes:
    """Taking the mark off again gives the same bytes as before."""
    ends = (each.line.words[-1].end for each in down if not each.has("down"))
    edits = {(end, end, _MARK) for end in ends}  # a set, since a file may be included twice
    for word in (word for each in up for word in each.line.words[2:] if word.text == "down"):
        edits.add((word.start - (config[word.start - 1] in b" \t"), word.end, b""))
    for start, end, text in sorted(edits, reverse=True):
        config = config[:start] + text + config[end:]
    return config
