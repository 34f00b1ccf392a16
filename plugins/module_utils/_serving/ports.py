"""Find who listens on a port, and free a port for a server that binds without SO_REUSEADDR, as vLLM 0.6.3 does."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import time

from .._base import tcp
from .._base.errors import Failure, Refusal
from .._base.procs import Process, everyone, oldest_first
from .._base.tcp import Socket, sockets

TIMEOUT = 75  # Linux keeps a closed connection's port for 60 s
# Seconds to wait for a port's holder that we can't see, such as one outside this container, in case it is ending.
_GRACE = 2
_TIME_WAIT = "06"
_LISTEN = "0A"
_TCP_REPAIR = 19


def _listening_sockets(address: str, port: int, net: str) -> list[Socket]:
    """Return the sockets that would take a connection to that address and port."""
    wanted = {"0.0.0.0", "::", *(info[4][0] for info in socket.getaddrinfo(address, port))}
    return [entry for entry in sockets(port, net) if entry.state == _LISTEN and entry.local[0] in wanted]


def listener(address: str, port: int, net: str = "/proc/net") -> Process | None:
    """Return the oldest process that listens on the address and port, or None if none does.

    A process that has died keeps its socket until the kernel has freed its memory, so this waits for such a process to
    go. It refuses if the socket stays and we can't see its holder.
    """
    started = time.monotonic()
    dying: list[Process] | None = None  # the processes that were ending when we first found no holder
    while listening := _listening_sockets(address, port, net):
        if holder := _live_holder(listening):
            return holder
        if dying is None:
            dying = [process for process in everyone() if process.ending()]
        patience = TIMEOUT if any(process.alive() for process in dying) else _GRACE
        if time.monotonic() - started > patience and _listening_sockets(address, port, net) == listening:
            remedy = "Set ansible_become." if os.getuid() else "Is it outside this container, or is CAP_SYS_PTRACE off?"
            raise Refusal(f"Port {port} is held by a process of user {listening[0].uid} that we can't see. {remedy}")
        time.sleep(0.05)
    return None


def _live_holder(listening: list[Socket]) -> Process | None:
    """Return the oldest process that holds one of the sockets, and isn't ending."""
    inodes = {entry.inode for entry in listening}
    for process in oldest_first(everyone()):
        with contextlib.suppress(OSError):
            if inodes & tcp.socket_inodes(process.pid) and not process.ending():
                return process
    return None


def _end_time_wait(closed: Socket) -> None:
    """End a connection's TIME_WAIT. This needs CAP_NET_ADMIN, and a peer that used TCP timestamps.

    A socket in repair mode may take over the connection's addresses, and connects and closes without a packet.
    """
    with contextlib.suppress(OSError), socket.socket() as repair_socket:
        repair_socket.setsockopt(socket.IPPROTO_TCP, _TCP_REPAIR, 1)
        repair_socket.bind(closed.local)
        repair_socket.connect(closed.peer)


def free(address: str, port: int) -> None:
    """Wait until the port can be bound without SO_REUSEADDR, and fail after `TIMEOUT` seconds.

    A stopping server closes the balancer's idle connections, which then block the port in the state TIME_WAIT. This
    ends that state early where it can.
    """
    deadline = time.monotonic() + TIMEOUT
    while True:
        for entry in sockets(port):
            if entry.state == _TIME_WAIT:
                _end_time_wait(entry)
        try:
            with socket.socket() as trial:
                return trial.bind((address, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise Failure(f"Port {port} can't be bound: {error}.") from None
        time.sleep(0.25)
