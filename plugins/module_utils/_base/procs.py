"""Processes, from /proc."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable

from .errors import Failure
from .vocabulary import ErrorCode

_MOST_BYTES = 6 << 20  # that Linux gives a program as its arguments and environment
_EXEC_SECONDS = 2
_PF_EXITING = 0x4  # among the kernel's flags of a process


@dataclass(frozen=True)
class Process:
    """A process id with its start time, which together are never reused within a boot."""

    pid: int
    start: int
    parent: int = field(default=0, compare=False)

    def alive(self) -> bool:
        return find(self.pid) == self

    def ending(self) -> bool:
        """Return whether it has begun to exit, or is gone. It may still hold its sockets, but shows no command."""
        try:
            return bool(int(_stat(self.pid)[6]) & _PF_EXITING)
        except OSError:
            return True

    def started_at(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.start / os.sysconf("SC_CLK_TCK")

    def read(self, name: str) -> str:
        try:
            return os.fsdecode(Path(f"/proc/{self.pid}/{name}").read_bytes())
        except OSError:  # it has ended, or is another user's
            return ""

    def _strings(self, name: str) -> list[str]:
        """While a wrapper becomes another program, these are empty, and a second `read` finds their end too soon."""
        deadline = time.monotonic() + _EXEC_SECONDS
        try:
            while True:
                with open(f"/proc/{self.pid}/{name}", "rb", buffering=0) as file:
                    data = file.read(_MOST_BYTES)
                if data or self._has_none(name) or time.monotonic() > deadline:
                    return os.fsdecode(data).split("\0")
                time.sleep(0.001)
        except OSError:  # it has ended, or is another user's
            return []

    def _has_none(self, name: str) -> bool:
        """It has no memory, like a zombie or a kernel thread, or its program is loaded and was given none."""
        fields, start = _stat(self.pid), {"cmdline": 45, "environ": 47}[name]
        memory, code = int(fields[20]), int(fields[23])
        return not memory or (code > 0 and fields[start] == fields[start + 1])

    def command(self) -> list[str]:
        return self._strings("cmdline")[:-1]

    def environment(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self._strings("environ") if "=" in entry)

    def directory(self) -> str:
        return os.readlink(f"/proc/{self.pid}/cwd")

    def status(self, key: str) -> list[str]:
        lines = (line.split() for line in self.read("status").splitlines())
        return next((words[1:] for words in lines if words[:1] == [f"{key}:"]), [])

    def network(self) -> str:
        """Its network namespace."""
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/ns/net")
        return ""

    def own_pid(self) -> int:
        """The id by which it knows itself, which differs in a container."""
        return int((self.status("NSpid") or [str(self.pid)])[-1])


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _stat(pid: int) -> list[bytes]:
    """From the state on, which is field 3 in proc_pid_stat(5)."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def find(pid: int) -> Process | None:
    """The live process with that id. A zombie holds nothing, and doesn't count."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    ended = fields[0] in b"ZX" and int(fields[17]) <= 1  # a zombie's other threads may still hold its sockets
    return None if ended else Process(pid, int(fields[19]), int(fields[1]))


def everyone() -> list[Process]:
    return [process for name in os.listdir("/proc") if name.isdigit() for process in [find(int(name))] if process]


def family(roots: Iterable[Process], marker: tuple[str, str] | None = None) -> set[Process]:
    """The live ones among `roots`, those with the marker in their environment, and all their descendants."""
    processes = everyone()
    members = set(roots).intersection(processes)
    if marker:
        members |= {process for process in processes if process.environment().get(marker[0]) == marker[1]}
    while True:
        pids = {member.pid for member in members}
        children = {process for process in processes if process.parent in pids} - members
        if not children:
            return members
        members |= children


def end(processes: Iterable[Process], timeout: float, first: Process | None = None) -> None:
    """Ask processes to end, `first` before the rest, and kill those that are left at the deadline."""
    left = set(processes)
    for targets, number, wait in (
        ({first} & left, signal.SIGTERM, timeout),
        (left, signal.SIGTERM, min(timeout, 5) if first else timeout),
        (left, signal.SIGKILL, 30),
    ):
        alive = [process for process in targets if process and process.alive()]
        for process in alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)
        deadline = time.monotonic() + wait
        while any(process.alive() for process in alive) and time.monotonic() < deadline:
            time.sleep(0.05)
    stuck = sorted(process.pid for process in left if process.alive())
    if stuck:
        message = f"Processes {stuck} outlive SIGKILL, as they do on a wedged card. Reboot the node."
        raise Failure(message, code=ErrorCode.WEDGED_CARD)
