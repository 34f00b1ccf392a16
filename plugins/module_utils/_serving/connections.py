"""The requests that a server has open, seen by their connections. Its gauges miss those that came in during a step."""

from __future__ import annotations

import contextlib
import socket
import struct
from dataclasses import dataclass
from typing import Iterable, Iterator

from . import ports

_ESTABLISHED, _TIME_WAIT, _LISTEN = 1, 6, 10
_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO = 4, 20, 0x301, 2  # see sock_diag(7)
_BYTES_RECEIVED = 128  # its offset in struct tcp_info


@dataclass(frozen=True)
class Exchange:
    """HTTP/1.1 has one request open on a connection, so that request is over once the peer closes or sends more."""

    peer: tuple[str, int]
    received: int | None  # unknown in a container with a network of its own


def exchanges(port: int, net: str) -> set[Exchange]:
    received: dict[int, int] = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError):
            received.update(_received(family, port))
    connected = (each.peer for each in ports.sockets(port, net) if int(each.state, 16) == _ESTABLISHED)
    return {Exchange(peer, received.get(peer[1])) for peer in connected}


def deserted(own: Iterable[int], net: str) -> bool:
    """Whether the table shows the server listening on its ports, and no client at all."""
    states = {int(each.state, 16) for port in own for each in ports.sockets(port, net)}
    return states - {_TIME_WAIT} == {_LISTEN}


def _received(family: int, port: int) -> Iterator[tuple[int, int]]:
    """Each peer's port, and how many bytes it has sent."""
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), "=IH10x"):
                if kind != _BY_FAMILY:
                    return
                local, peer = struct.unpack_from("!HH", message, 4)
                info = dict(_parts(message[72:], "=HH")).get(_INFO, b"")
                if local == port and len(info) >= _BYTES_RECEIVED + 8:
                    yield peer, struct.unpack_from("=Q", info, _BYTES_RECEIVED)[0]


def _parts(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages and their attributes both begin with a length and a type."""
    while data:
        length, kind = struct.unpack_from(header, data)
        yield kind, data[struct.calcsize(header) : length]
        data = data[(length + 3) & ~3 :]
