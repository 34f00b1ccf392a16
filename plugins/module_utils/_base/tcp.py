"""TCP sockets, from /proc."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
from pathlib import Path
from typing import Iterator, NamedTuple


class Socket(NamedTuple):
    local: tuple[str, int]
    peer: tuple[str, int]
    state: str
    uid: str
    inode: str


def _endpoint(text: str) -> tuple[str, int]:
    host, _, port = text.partition(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return str(ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))), int(port, 16)


def sockets(port: int, net: str = "/proc/net", outgoing: bool = False) -> Iterator[Socket]:
    """Those on a port, or with `outgoing` those that lead to one, in the network namespace that `net` shows."""
    for table in Path(net).glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[2 if outgoing else 1].endswith(f":{port:04X}"):
                yield Socket(_endpoint(row[1]), _endpoint(row[2]), row[3], row[7], row[9])


def held_by(pid: int) -> set[str]:
    """The inodes of a process's sockets. One that has ended has none, and another user's raises PermissionError."""
    links = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:[")}


def connect(address: str, port: int, timeout: float) -> socket.socket:
    """It will close with a reset, which leaves no TIME_WAIT. vLLM 0.6.3 can't bind its port over one."""
    connection = socket.create_connection((address, port), timeout)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection
