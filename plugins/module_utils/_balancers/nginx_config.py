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
from .upstreams import Directive, ServerLine

MAX_BYTES = 16 << 20
MAX_DEPTH = 32  # of includes
_MOST_TARGETS = 10_000  # the limit on the targets into which one directive's variables are expanded


@dataclass(frozen=True)
class Route:
    """One target to which a `proxy_pass`, `grpc_pass` or similar directive may send requests."""

    directive: Directive
    target: str  # an upstream's name or an address. Empty if it depends on a variable of the request
    endpoint: Endpoint | None  # None unless the target is an address


class Configuration:
    """The directives of nginx's main file and of all that it includes, and those files' contents."""

    def __init__(self, main: Path) -> None:
        self._folder = main.parent
        self._bytes_left = MAX_BYTES
        self.files: dict[Path, bytes] = {}
        self.directives = list(self._read(main.resolve(), block=None, depth=0))
        self._by_name = collections.defaultdict(list)
        for directive in self.directives:
            self._by_name[directive.name].append(directive)

    def _read(self, path: Path, block: Directive | None, depth: int) -> Iterator[Directive]:
        """Yield a file's directives, with those of each included file in place of its `include`."""
        self._bytes_left -= path.stat().st_size
        if self._bytes_left < 0 or depth > MAX_DEPTH:
            raise Refusal(
                f"With {path}, nginx's configuration has more than {MAX_BYTES >> 20} MiB, or includes that nest more "
                f"than {MAX_DEPTH} deep. Drain such an nginx with bi100_drain_tasks."
            )
        if path not in self.files:
            self.files[path] = path.read_bytes()
        for directive in upstreams.directives(self.files[path], path, block):
            if directive.name != "include":
                yield directive
            elif not directive.is_in("geo"):  # files included in `geo` are long, and list only clients
                for included in self._included_files(directive.value):
                    yield from self._read(included.resolve(), directive.block, depth + 1)

    def _included_files(self, pattern: str) -> list[Path]:
        """Return the files of an `include`, which nginx finds with glob(3) from the folder of its main file."""
        absolute = Path(glob.escape(str(self._folder)), pattern.replace("[^", "[!"))
        return [Path(name) for name in sorted(glob.glob(str(absolute)))]

    def named(self, name: str) -> list[Directive]:
        return self._by_name[name]

    def setting(self, name: str, place: Directive) -> str | None:
        """Return the value of the directive `name` that applies at `place`: that of the nearest enclosing block."""
        with_a_value = (directive for directive in self.named(name) if len(directive.words) > 1)
        values = {directive.block: directive.words[1].text for directive in with_a_value}
        return next((values[block] for block in place.blocks() if block in values), None)

    def where(self, directive: Directive) -> str:
        """Return a directive's place as `path:line`."""
        line = self.files[directive.path].count(b"\n", 0, directive.words[0].start) + 1
        return f"{directive.path}:{line}"

    @cached_property
    def servers(self) -> list[ServerLine]:
        return upstreams.servers(self.directives)

    @cached_property
    def routes(self) -> list[Route]:
        """Return every place to which the configuration may pass a request."""
        in_upstreams = (directive for directive in self.directives if directive.is_in("upstream"))
        pools = {directive.block.value.lower() for directive in in_upstreams if directive.block}
        variables = self._variables()
        routes = []
        for directive in self.directives:
            if re.fullmatch(r"(proxy|grpc|fastcgi|uwsgi|scgi)_pass", directive.name):
                urls = _expansions(_without_path(directive.value), variables)
                routes += [_route(directive, url, pools) for url in itertools.islice(urls, _MOST_TARGETS)]
        return routes

    def _variables(self) -> Mapping[str, Sequence[str]]:
        """Return the texts that the configuration may give each variable."""
        values = collections.defaultdict(list, scheme=["http", "https"])
        for directive in self.directives:
            if directive.block and directive.is_in("map", "split_clients", "geo") and len(directive.words) > 1:
                variable = directive.block.value
            elif directive.name == "set" and len(directive.words) > 2:
                variable = directive.words[1].text
            else:
                continue
            values[variable.lstrip("$").lower()].append(directive.value)
        return values


def _route(directive: Directive, url: str, pools: set[str]) -> Route:
    """Return the route to a URL without a path. `pools` are the names of the upstreams."""
    scheme, _, target = url.lower().rpartition("://")
    if not target or target in pools:
        return Route(directive, target, endpoint=None)
    default_port = 443 if scheme in ("https", "grpcs") else 80
    return Route(directive, target, Endpoint.of(target, default_port))


def _without_path(url: str) -> str:
    return re.split(r"(?<![:/])/", url)[0]


def _expansions(text: str, variables: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield each text that can result from substituting the variables' possible values.

    A variable that the configuration doesn't define gets its value from the request, so the text is cut off there.
    """
    variable = re.search(r"\$\{?(\w+)\}?", text)
    if not variable:
        yield text
        return
    name = variable[1].lower()
    before = text[: variable.start()]
    after = text[variable.end() :]
    if name not in variables:
        yield before
        return
    others = {other: values for other, values in variables.items() if other != name}
    for filled in dict.fromkeys(_without_path(before + value + after) for value in variables[name]):
        yield from _expansions(filled, others)
