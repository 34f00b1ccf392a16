"""What a reload does to nginx's clients, as its configuration tells. Nothing here touches a disk."""

from __future__ import annotations

import re

from .nginx_config import Configuration
from .nginx_lines import NodeLines
from .upstreams import Directive

MIN_TIMEOUT = "keepalive_min_timeout"
MIN_TIMEOUT_SINCE = (1, 27, 4)
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(time: str) -> float:
    """Read a time as nginx writes it, such as `1m 30s`."""
    return sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+)(ms|[smhdw]|)", time))


def longest(config: Configuration, name: str) -> float:
    """Return the longest time that the directives of this name give, or 0."""
    return max((seconds(directive.value) for directive in config.named(name)), default=0)


def unprotected(config: Configuration, lines: NodeLines) -> list[Directive]:
    """Return the directives that may pass requests to the node, and whose clients may lose a request in a reload.

    A reload closes idle keep-alive connections at once, unless keepalive_min_timeout is above 0.
    """
    pools = {server.upstream.value.lower() for server in lines.all.values()}
    pass_directives = dict.fromkeys(
        route.directive for route in config.routes if not route.target or route.target in pools
    )
    return [
        place for place in pass_directives if _keeps_alive(config, place) and not seconds(_min_timeout(config, place))
    ]


def sets_min_timeout(config: Configuration, place: Directive) -> bool:
    """Return whether keepalive_min_timeout is set for that directive, even if it is set to 0."""
    return bool(_min_timeout(config, place))


def _min_timeout(config: Configuration, place: Directive) -> str:
    return config.setting(MIN_TIMEOUT, place) or ""


def _keeps_alive(config: Configuration, place: Directive) -> bool:
    """Return whether the clients of that place may keep their connections between requests."""
    is_http = any(block.name == "http" for block in place.blocks())
    return is_http and seconds(config.setting("keepalive_timeout", place) or "75s") > 0
