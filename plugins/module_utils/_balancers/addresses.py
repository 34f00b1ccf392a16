"""Parse and resolve addresses on the balancer's host, so that two spellings of one address compare equal."""

from __future__ import annotations

import functools
import ipaddress
import re
import socket
from typing import FrozenSet, NamedTuple, Union

Addresses = FrozenSet[Union[ipaddress.IPv4Address, ipaddress.IPv6Address]]


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, address: str, default_port: int = 80) -> Endpoint:
        """Split an address such as `[::1]:8000` or `gpu-1`."""
        host, _, port = address.lower().rpartition(":")
        if host and port.isdecimal():
            return cls(host.strip("[]"), int(port))
        return cls(address.lower().strip("[]"), default_port)


@functools.lru_cache(maxsize=None)
def resolved(host: str) -> Addresses:
    """Return the IP addresses of a host, which are none if it is unknown."""
    if re.fullmatch(r"\d+(\.\d+){3}", host):  # nginx reads 010 as ten, and the C library as eight
        host = ".".join(str(int(part)) for part in host.split("."))
    try:
        texts = [str(socket_address[0]) for *_, socket_address in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        return frozenset()
    addresses = [ipaddress.ip_address(text.partition("%")[0]) for text in texts]  # without the zone of IPv6
    return frozenset(getattr(address, "ipv4_mapped", None) or address for address in addresses)
