"""Finding, waiting for and ending the processes that the lab started. Nothing is found by its name."""

import os
import random
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path


def matching(test: Callable[[Path], bool]) -> list[int]:
    """The ids of the other processes whose folder in /proc passes `test`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # gone meanwhile, a zombie, or someone else's
            if int(folder.name) != os.getpid() and test(folder):
                found.append(int(folder.name))
    return found


def with_variable(name: str, value: str) -> list[int]:
    entry = os.fsencode(f"{name}={value}")
    return matching(lambda folder: entry in (folder / "environ").read_bytes().split(b"\0"))


def kill(find: Callable[[], Collection[int]]) -> None:
    """Kill what `find` returns until it returns nothing, which also catches children born meanwhile."""

    def all_gone() -> bool:
        pids = find()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(all_gone, "killed processes to end")


def wait_until(done: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline, pause = time.monotonic() + seconds, 0.005
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.1)


def accepts(port: int, address: str = "127.0.0.1") -> bool:
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


def can_bind(port: int) -> bool:
    """Whether a server that doesn't ask for SO_REUSEADDR, as vLLM doesn't, could have this port now."""
    with socket.socket() as server, suppress(OSError):
        server.bind(("127.0.0.1", port))
        return True
    return False


def free_port(taken: Collection[int] = ()) -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    ports = random.SystemRandom().sample(range(10_000, 32_000), 200)
    return next(port for port in ports if port not in taken and can_bind(port))
