"""Watch a server's workers during the gate's requests. With several ranks, one that fails leaves a request hanging."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from pathlib import Path
from typing import Callable, Iterable

from .._base import logs
from .._base.errors import Failure
from .._base.procs import Process
from .._serving.client import OPEN_REQUESTS, total
from . import cpu
from .asker import Asker

_POLL_S = 2
_PATIENCE_S = 6  # how long a request is open before /health is checked
_STILL_S = 18  # an engine that has a request and uses no CPU for this long counts as hung
_WORKER = re.compile(r"multiprocessing\.spawn|^VLLM::|^sglang::|^ray::RayWorker")
_RAISED = re.compile(logs.WORKER_FAILED)
_WENT_WELL = re.compile(r'"POST \S+ HTTP/[\d.]+" 2\d\d')
_TRACEBACK_LINES = 40
_REQUEST_LINES = 10
_OUTPUT_BYTES = 4 << 20


def run_watched(
    work: Callable[[], object],
    processes: Iterable[Process],
    log: Callable[[], str],
    look: Callable[[], object] = lambda: None,
) -> None:
    """Run `work` in a thread, and raise `Failure` as soon as one of the server's workers dies or logs an exception.

    `log` returns what the server has logged since the work began. `look` is called every few seconds meanwhile, and may
    raise too.
    """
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
        working = thread.is_alive()  # read first, so that the checks below run once more after the work has ended
        if _RAISED.search(log()):
            raise Failure("A worker failed while the server was asked.")
        if dead := [worker for worker in workers if not worker.alive()]:
            raise Failure(f"The worker with process id {dead[0].pid} died while the server was asked.")
        if working:
            look()
    if raised:
        raise raised[0]


class Stall:
    """Tells a hung request from a slow one. `processes` returns the server's current processes."""

    def __init__(self, asker: Asker, processes: Callable[[], Iterable[Process]]) -> None:
        self.asker = asker
        self.processes = processes
        self.readings: list[cpu.CpuTime] = []

    def look(self) -> None:
        """Raise `Failure` if the open request will never end."""
        since = self.asker.open_since
        now = time.monotonic()
        if since is None or now - since < _POLL_S:
            return
        if now - since >= _PATIENCE_S and self.asker.client.says_it_is_dead(_POLL_S):
            raise Failure("The engine is dead: /health fails, and requests are left hanging.")
        reading = cpu.read(self.processes())
        self.readings = [*(earlier for earlier in self.readings if earlier.time >= since), reading]
        old_enough = [earlier for earlier in self.readings if reading.time - earlier.time >= _STILL_S]
        is_still = old_enough and reading.is_idle_since(old_enough[-1])
        if is_still and not self._may_have_long_work():
            raise Failure(f"The engine hangs: it has done no work for {_STILL_S} s, although it has a request.")

    def _may_have_long_work(self) -> bool:
        """Return whether a long prompt, ours or another client's, may explain why the server's CPUs are idle.

        Such a prompt can keep only the cards, or other machines, busy for a long time.
        """
        if not self.asker.open_are_short:
            return True
        with contextlib.suppress(Failure):
            page = self.asker.client.request("/metrics", timeout=_POLL_S)[1].decode(errors="replace")
            ours = sum(question.request.get("n") or 1 for question in self.asker.open)
            return (total(page, OPEN_REQUESTS) or 0) > ours
        return False


def own_output(server: Process) -> Callable[[], str]:
    """Return a function that reads the server's output from now on, if that goes to a file."""
    path = Path(f"/proc/{server.pid}/fd/1")
    start = None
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
    """Return the log's first traceback, which causes any later ones, or "". A worker's traceback is preferred."""
    match = _RAISED.search(log) or re.search(logs.TRACEBACK, log)
    if not match:
        return ""
    first, *rest = log[log.rfind("\n", 0, match.start()) + 1 :].splitlines()
    bare = [logs.without_header(line) for line in rest]  # frames are indented, and the exception isn't
    end = next((at for at, line in enumerate(bare, 1) if re.match(r"[\w.]+(:|$)", line)), 0)
    return "\n".join(line[:400] for line in (first, *bare[:end][-_TRACEBACK_LINES:]))


def lines_of_last_request(log: str) -> str:
    """Return what follows the last request that went well, without the lines of health checks and metrics."""
    lines: list[str] = []
    for line in logs.without_polls(log).splitlines():
        if _WENT_WELL.search(line):
            lines.clear()
        elif line.strip():
            lines.append(line[:400])
    return "\n".join(lines[-_REQUEST_LINES:])


def waited(processes: Iterable[Process]) -> float:
    """Return the seconds for which the processes' threads were ready to run, and had no CPU."""
    return cpu.read(processes).waited
