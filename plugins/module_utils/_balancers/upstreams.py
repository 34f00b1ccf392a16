"""The `server` lines of an nginx configuration, and marking them `down`. Nothing here touches a disk."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Iterable, Iterator, Sequence

# As nginx reads it: `#` and quotes count only at the start of a word, and `${` opens no block.
_TOKEN = re.compile(rb"""#[^\n]*|[;{}]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:\\.|\$\{|[^\s;{\\])+""", re.S)
_MARK = b" down"


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Server:
    upstream: str
    words: Sequence[Word]  # the address, and its parameters

    @property
    def address(self) -> str:
        return self.words[0].text

    @property
    def endpoint(self) -> tuple[str, int]:
        host, _, port = self.address.rpartition(":")
        return (host.strip("[]"), int(port)) if host and port.isdecimal() else (self.address.strip("[]"), 80)

    def has(self, flag: str) -> bool:
        return any(word.text == flag for word in self.words[1:])


def directives(config: bytes) -> Iterator[tuple[Sequence[Word], Sequence[Word]]]:
    """Each that ends with a semicolon, after the head of the block that holds it."""
    blocks: list[Sequence[Word]] = []
    words: list[Word] = []
    for token in _TOKEN.finditer(config):
        text = token[0]
        if text == b";" and words:
            yield blocks[-1] if blocks else (), words
        elif text == b"{":
            blocks.append(words)
        elif text == b"}":
            del blocks[-1:]
        if text in (b";", b"{", b"}"):
            words = []
        elif not text.startswith(b"#"):
            words.append(Word(os.fsdecode(text[1:-1] if text[:1] in b"\"'" else text), *token.span()))


def servers(config: bytes, bare: str) -> list[Server]:
    """Lines outside any block, as in a file that an `upstream` includes, belong to the upstream `bare`."""
    return [
        Server(block[-1].text if block else bare, words[1:])
        for block, words in directives(config)
        if words[0].text == "server" and words[1:] and (not block or block[0].text == "upstream")
    ]


def marked(config: bytes, down: Iterable[Server], up: Iterable[Server]) -> bytes:
    """Taking the mark off again gives the same bytes as before."""
    edits = [(each.words[-1].end, each.words[-1].end, _MARK) for each in down if not each.has("down")]
    for word in (word for each in up for word in each.words[1:] if word.text == "down"):
        edits.append((word.start - (config[word.start - 1] in b" \t"), word.end, b""))
    for start, end, text in sorted(edits, reverse=True):
        config = config[:start] + text + config[end:]
    return config
