"""List a server's connections, and ask the server to close them.

A drain must watch connections, because the server's gauges show a new request only after the engine's step ends.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from typing import Iterable, Iterator, NamedTuple, Tuple

from .._base import procs, tcp
from .._base.procs import Process

Peer = Tuple[str, int]

_DRAIN_SIGNAL = 57  # as in files/patches/end_connections
_ESTABLISHED = 1
_FIN_WAIT1 = 4
_TIME_WAIT = 6
_LISTEN = 10
# In FIN_WAIT1 the server has closed the connection, but the client hasn't yet received all of its answer.
_OPEN = (_ESTABLISHED, _FIN_WAIT1)
_ANY_ADDRESS = {"0.0.0.0", "::"}
# See sock_diag(7).
_SOCK_DIAG = 4
_BY_FAMILY = 20
_DUMP = 0x301
_INFO = 2
_BYTES_ACKED = 120  # the offset of tcpi_bytes_acked in struct tcp_info; tcpi_bytes_received follows it


class ByteCounts(NamedTuple):
    """The bytes of a connection so far."""

    sent: int
    received: int


def ask_to_end(server: Process) -> bool:
    """Signal the server to close each connection after its next answer. Return whether it handles that signal."""
    asked = False
    for process in procs.family([server]):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if _handles_drain_signal(process):
                os.kill(process.pid, _DRAIN_SIGNAL)
                asked = True
    return asked


def _handles_drain_signal(process: Process) -> bool:
    """Return whether a process is a Python that catches our signal.

    The signal would kill a process that doesn't catch it. Catching it isn't proof enough, since Go programs, such as a
    container engine's proxy, catch every signal.
    """
    is_python = os.path.basename(os.readlink(f"/proc/{process.pid}/exe")).startswith("python")
    caught = int("".join(process.status("SigCgt")) or "0", 16)
    return is_python and bool(caught & (1 << (_DRAIN_SIGNAL - 1)))


def open_to(server: Process, ports: Iterable[int]) -> dict[Peer, ByteCounts | None]:
    """Return the byte counts of each open connection to the server's ports, by its peer.

    The counts are None for a server in a container with a network of its own.
    """
    connections = {}
    for port in ports:
        traffic: dict[int, ByteCounts] = {}
        for family in (socket.AF_INET, socket.AF_INET6):
            with contextlib.suppress(OSError):
                traffic.update(_read_traffic(family, port))
        for entry in _sockets(server, port):
            if int(entry.state, 16) in _OPEN:
                connections[entry.peer] = traffic.get(entry.peer[1])
    return connections


def deserted(server: Process, ports: Iterable[int]) -> bool:
    """Return whether the kernel's table shows the server listening on its ports, and no client at all."""
    states = {int(entry.state, 16) for port in ports for entry in _sockets(server, port)}
    return states - {_TIME_WAIT} == {_LISTEN}


def _sockets(server: Process, port: int) -> list[tcp.Socket]:
    """Return the sockets on the port, without those of another server that listens on it at another address."""
    on_port = list(tcp.sockets(port, f"/proc/{server.pid}/net"))
    held = tcp.socket_inodes(server.pid)
    others = {entry.local[0] for entry in on_port if int(entry.state, 16) == _LISTEN and entry.inode not in held}
    ours = {entry.local[0] for entry in on_port if entry.inode in held}
    neighbours = others - ours - _ANY_ADDRESS if ours else set()
    return [entry for entry in on_port if entry.local[0] not in neighbours]


def _read_traffic(family: int, port: int) -> Iterator[tuple[int, ByteCounts]]:
    """Ask the kernel for the connections to a port, and yield each peer's port with its traffic."""
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), "=IH10x"):
                if kind != _BY_FAMILY:
                    return
                local, peer = struct.unpack_from("!HH", message, 4)
                info = dict(_parts(message[72:], "=HH")).get(_INFO, b"")
                if local == port and len(info) >= _BYTES_ACKED + 16:
                    yield peer, ByteCounts(*struct.unpack_from("=QQ", info, _BYTES_ACKED))


def _parts(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Yield the type and contents of each netlink message or attribute. Both begin with a length and a type."""
    while data:
        length, kind = struct.unpack_from(header, data)
        yield kind, data[struct.calcsize(header) : length]
        data = data[(length + 3) & ~3 :]
