"""Watch a server's workers while it is asked. With several ranks, one that fails leaves the request hanging."""

from __future__ import annotations

import contextlib
import re
import threading
from pathlib import Path
from typing import Callable, Iterable

from .._base import logs
from .._base.errors import Failure
from .._base.procs import Process

_POLL_S = 2
_WORKER = re.compile(r"multiprocessing\.spawn|^VLLM::|^sglang::|^ray::RayWorker")
_RAISED = re.compile(logs.WORKER_FAILED)
_TRACEBACK_LINES = 40
_OUTPUT_BYTES = 4 << 20


def watching(work: Callable[[], object], processes: Iterable[Process], log: Callable[[], str]) -> None:
    """Do the work, but raise `Failure` as soon as a worker dies or raises. `log` gives what was logged since."""
    workers = [process for process in processes if _WORKER.search(" ".join(process.command()))]
    raised: list[BaseException] = []

    def run() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    working = True
    while working:
        thread.join(_POLL_S)
        working = thread.is_alive()  # so that the last look comes after the work, however soon that ends
        if _RAISED.search(log()):
            raise Failure("A worker failed while the server was asked.")
        for worker in (worker for worker in workers if not worker.alive()):
            raise Failure(f"The worker with process id {worker.pid} died while the server was asked.")
    if raised:
        raise raised[0]


def own_output(server: Process) -> Callable[[], str]:
    """Reads what it writes from now on, where that goes to a file, as with a server that was started by hand."""
    path, start = Path(f"/proc/{server.pid}/fd/1"), None
    with contextlib.suppress(OSError):
        start = path.stat().st_size if path.is_file() else None

    def read() -> str:
        with contextlib.suppress(OSError):
            if start is not None:
                with path.open("rb") as file:
                    file.seek(start)
                    return logs.shareable(file.read(_OUTPUT_BYTES).decode(errors="replace"))
        return ""

    return read


def traceback_in(log: str) -> str:
    """The first traceback, which is the cause of those that follow. A worker's comes before any other."""
    found = _RAISED.search(log) or re.search(logs.TRACEBACK, log)
    if not found:
        return ""
    first, *rest = log[log.rfind("\n", 0, found.start()) + 1 :].splitlines()
    bare = [logs.without_header(line) for line in rest]  # frames are indented, and the exception isn't
    end = next((at for at, line in enumerate(bare, 1) if re.match(r"[\w.]+(:|$)", line)), 0)
    return "\n".join(line[:400] for line in (first, *bare[:end][-_TRACEBACK_LINES:]))


def waited(processes: Iterable[Process]) -> float:
    """Seconds for which their threads were ready to run, and had no CPU."""
    nanoseconds = 0
    for process in processes:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9
