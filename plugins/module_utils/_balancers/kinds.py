"""The balancers that we can drive."""

from __future__ import annotations

from .base import Balancer
from .haproxy import HAProxy
from .nginx import Nginx

KINDS: tuple[type[Balancer], ...] = (HAProxy, Nginx)
