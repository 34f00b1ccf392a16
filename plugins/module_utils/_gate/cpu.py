"""The time that a server's threads spend on a CPU and waiting for one, as the kernel's scheduler counts it."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Iterable, NamedTuple

from .._base.procs import Process

_IDLE_SHARE = 0.03  # of one CPU. A server that only answers /health and wakes for timers uses less
_STARVED_SHARE = 0.7  # of the time. A server that waits this much for a CPU has work, however little it runs
_FULL_SHARE = 0.85  # of all its cores. If a server uses more, other programs can't have delayed it much


class CpuTime(NamedTuple):
    """The seconds for which a server's threads have so far run, and waited for a CPU."""

    time: float = 0  # when the reading was taken, on the monotonic clock
    ran: float = 0
    waited: float = 0
    cores: int = 1  # how many the server may use

    def is_idle_since(self, earlier: CpuTime) -> bool:
        """Return whether the server has had no work since that reading.

        On a busy machine even timers wait for a CPU, but a server that has work waits nearly all the time.
        """
        passed = self.time - earlier.time
        ran = self.ran - earlier.ran
        if self.ran == 0 or ran < 0:  # none of its processes is seen, or one has ended
            return False
        is_starved = self.waited - earlier.waited > passed * _STARVED_SHARE
        return ran < passed * _IDLE_SHARE and not is_starved

    def starved_since(self, earlier: CpuTime) -> float:
        """Return the share of the time since that reading that the server may have lost to other programs.

        The waits of all threads are added up, since ranks wait for each other, and one delayed rank delays all. The
        result is 0 if the server itself fills its cores, since its threads then wait only for each other.
        """
        passed = self.time - earlier.time
        waited = self.waited - earlier.waited
        fills_the_cores = self.ran - earlier.ran > passed * self.cores * _FULL_SHARE
        if waited <= 0 or fills_the_cores:
            return 0
        return min(waited / passed, 1)


def read(processes: Iterable[Process]) -> CpuTime:
    """Return the times of all threads of these processes, as they are now."""
    ran = 0
    waited = 0
    cores: set[int] = set()
    for process in processes:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    columns = (thread / "schedstat").read_bytes().split()
                    ran += int(columns[0])
                    waited += int(columns[1])
                    cores |= os.sched_getaffinity(int(thread.name))
    return CpuTime(time.monotonic(), ran / 1e9, waited / 1e9, len(cores) or 1)
