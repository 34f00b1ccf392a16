"""The balancers that we can drive."""

from __future__ import annotations

from typing import Any, Mapping

from .._base.errors import Refusal
from .base import Balancer
from .haproxy import HAProxy

KINDS: tuple[type[Balancer], ...] = (HAProxy,)


def chosen(settings: Mapping[str, Any]) -> type[Balancer]:
    for kind in KINDS:
        if settings[kind.switch]:
            return kind
    raise Refusal(f"Set {' or '.join(f'bi100_{kind.switch}' for kind in KINDS)}.")
