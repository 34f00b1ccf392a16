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
    """A row of /proc/net/tcp or tcp6."""

    local: tuple[str, int]
    peer: tuple[str, int]
    state: str
    uid: str
    inode: str


def _endpoint(text: str) -> tuple[str, int]:
    """Return the address and port of a column, which has the address as 32-bit words in the machine's byte order."""
    host, _, port = text.partition(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    return str(ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))), int(port, 16)


def sockets(port: int, net: str = "/proc/net", outgoing: bool = False) -> Iterator[Socket]:
    """Yield the sockets with this local port, or with `outgoing`, this remote port.

    `net` is a folder such as /proc/<pid>/net, which selects the network namespace.
    """
    for table in Path(net).glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            columns = line.split()
            local, peer, state = columns[1:4]
            wanted_end = peer if outgoing else local
            if wanted_end.endswith(f":{port:04X}"):
                yield Socket(_endpoint(local), _endpoint(peer), state, uid=columns[7], inode=columns[9])


def socket_inodes(pid: int) -> set[str]:
    """Return the inodes of a process's sockets, or none if it has ended.

    Raises PermissionError for another user's process.
    """
    links = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:[")}


def connect(address: str, port: int, timeout: float) -> socket.socket:
    """Open a connection that closes with a reset.

    A normal close can leave a socket in TIME_WAIT on the server's port, and vLLM 0.6.3 can't bind that port meanwhile.
    """
    connection = socket.create_connection((address, port), timeout)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection
