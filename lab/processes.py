"""Finding, waiting for and ending the processes that the lab started. Nothing is found by its name."""

import os
import random
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from plugins.module_utils._base import procs

PORTS = range(10_000, 32_000)
_RESERVATIONS: list[socket.socket] = []


def matching(test: Callable[[procs.Process], bool]) -> list[int]:
    """Return the ids of the other processes that pass `test`."""
    pids = []
    for process in procs.everyone():
        with suppress(OSError):  # gone meanwhile, or someone else's
            if process.pid != os.getpid() and test(process):
                pids.append(process.pid)
    return pids


def with_variable(name: str, value: str) -> list[int]:
    """Return the processes whose environment has this value."""
    return matching(lambda process: process.environment().get(name) == value)


def with_argument(path: os.PathLike[str]) -> list[int]:
    """Return the processes that name this file, or something in this folder, on their command line."""
    return matching(lambda process: any(os.fspath(path) in word for word in process.command()))


def kill(find: Callable[[], Collection[int]]) -> None:
    """Kill what `find` returns until it returns nothing, which also catches children born meanwhile."""

    def all_gone() -> bool:
        pids = find() or find()  # one look misses a process that forks and ends during it
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(all_gone, "killed processes to end")


def wait_until(done: Callable[[], object], what: str, seconds: float = 60) -> None:
    """Call `done` until it returns something true. After so many seconds, raise a TimeoutError that names `what`."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.1)


def accepts(port: int, address: str = "127.0.0.1") -> bool:
    """Return whether something listens on the port."""
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


def can_bind(port: int) -> bool:
    """Return whether a server that doesn't ask for SO_REUSEADDR, as vLLM doesn't, could have this port now."""
    with socket.socket() as server, suppress(OSError):
        server.bind(("127.0.0.1", port))
        return True
    return False


def _reserve(port: int) -> bool:
    """Reserve a port's number until this process ends, and return whether nobody else had.

    The reservation is a name among Linux's abstract sockets, so it leaves no file, and the port itself stays free.
    """
    reservation = socket.socket(socket.AF_UNIX)
    try:
        reservation.bind(f"\0bi100-lab-port-{port}")
    except OSError:
        reservation.close()
        return False
    _RESERVATIONS.append(reservation)
    return True


def free_port(taken: Collection[int] = ()) -> int:
    """Return a port that no other call gives out while this process runs, even if nothing listens on it meanwhile.

    It is below the ephemeral range, so that no outgoing connection takes it while its server restarts.
    `taken` are ports that an earlier process gave out.
    """
    ports = random.SystemRandom().sample(PORTS, min(200, len(PORTS)))
    return next(port for port in ports if port not in taken and can_bind(port) and _reserve(port))
