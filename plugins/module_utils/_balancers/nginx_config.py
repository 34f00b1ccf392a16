"""All of nginx's configuration as it is on the disk, and where it passes requests."""

from __future__ import annotations

import collections
import glob
import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .._base.errors import Refusal
from . import upstreams
from .addresses import Endpoint
from .upstreams import Directive, Server

MAX_BYTES = 16 << 20
MAX_DEPTH = 32  # of includes
_MOST_TARGETS = 10_000  # that one directive's variables are taken to give


@dataclass(frozen=True)
class Route:
    """A place to which a `proxy_pass`, or one of its kind, may send requests."""

    directive: Directive
    target: str  # an upstream or an address. It is empty where only the request tells
    endpoint: Endpoint | None  # if it is an address


class Configuration:
    def __init__(self, main: Path) -> None:
        self._folder, self._room = main.parent, MAX_BYTES
        self.files: dict[Path, bytes] = {}
        self.directives = list(self._read(main.resolve(), None, 0))
        self._by_name = collections.defaultdict(list)
        for each in self.directives:
            self._by_name[each.name].append(each)

    def _read(self, path: Path, block: Directive | None, depth: int) -> Iterator[Directive]:
        self._room -= path.stat().st_size
        if self._room < 0 or depth > MAX_DEPTH:
            raise Refusal(
                f"With {path}, nginx's configuration has more than {MAX_BYTES >> 20} MiB, or includes that nest more "
                f"than {MAX_DEPTH} deep. Drain such an nginx with bi100_drain_tasks."
            )
        if path not in self.files:
            self.files[path] = path.read_bytes()
        for each in upstreams.directives(self.files[path], path, block):
            if each.name != "include":
                yield each
            elif not each.is_in("geo"):  # those lists are long, and hold only clients
                for included in self._included(each.value):
                    yield from self._read(included.resolve(), each.block, depth + 1)

    def _included(self, pattern: str) -> list[Path]:
        """Return the files of an `include`, which nginx finds with glob(3) from the folder of its main file."""
        whole = Path(glob.escape(str(self._folder)), pattern.replace("[^", "[!"))
        return [Path(name) for name in sorted(glob.glob(str(whole)))]

    def named(self, name: str) -> list[Directive]:
        return self._by_name[name]

    def setting(self, name: str, place: Directive) -> str | None:
        """Return the value that holds at a place: that of the nearest block around it that sets one."""
        values = {each.block: each.words[1].text for each in self.named(name) if each.words[1:]}
        return next((values[block] for block in place.blocks() if block in values), None)

    def where(self, directive: Directive) -> str:
        line = self.files[directive.path].count(b"\n", 0, directive.words[0].start) + 1
        return f"{directive.path}:{line}"

    @cached_property
    def servers(self) -> list[Server]:
        return upstreams.servers(self.directives)

    @cached_property
    def routes(self) -> list[Route]:
        pools = {each.block.value.lower() for each in self.directives if each.block and each.is_in("upstream")}
        variables, found = self._variables(), []
        for each in self.directives:
            if re.fullmatch(r"(proxy|grpc|fastcgi|uwsgi|scgi)_pass", each.name):
                for url in itertools.islice(_expanded(_without_path(each.value), variables), _MOST_TARGETS):
                    scheme, target = _scheme_and_target(url)
                    is_address = target and target not in pools
                    endpoint = Endpoint.of(target, 443 if scheme in ("https", "grpcs") else 80) if is_address else None
                    found.append(Route(each, target, endpoint))
        return found

    def _variables(self) -> Mapping[str, Sequence[str]]:
        """Return the texts that the configuration may give each variable."""
        found = collections.defaultdict(list, scheme=["http", "https"])
        for each in self.directives:
            if each.block and each.is_in("map", "split_clients", "geo") and each.words[1:]:
                found[each.block.value.lstrip("$").lower()].append(each.value)
            elif each.name == "set" and each.words[2:]:
                found[each.words[1].text.lstrip("$").lower()].append(each.value)
        return found


def _scheme_and_target(url: str) -> tuple[str, str]:
    scheme, _, target = url.lower().rpartition("://")
    return scheme, target


def _without_path(url: str) -> str:
    return re.split(r"(?<![:/])/", url)[0]


def _expanded(text: str, variables: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield what a text may become, up to the first variable that only the request fills."""
    variable = re.search(r"\$\{?(\w+)\}?", text)
    if not variable:
        yield text
        return
    name, before, after = variable[1].lower(), text[: variable.start()], text[variable.end() :]
    if name not in variables:
        yield before
        return
    others = {other: values for other, values in variables.items() if other != name}
    for each in dict.fromkeys(_without_path(before + value + after) for value in variables[name]):
        yield from _expanded(each, others)
