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

_MOST_BYTES = 6 << 20  # Linux's limit for a program's arguments and environment together
_EXEC_SECONDS = 2
_PF_EXITING = 0x4  # among the kernel's flags of a process

# Indices in what `_stat` returns. Each is the field's number in proc_pid_stat(5), less 3.
_STATE = 0
_PARENT = 1
_FLAGS = 6
_THREADS = 17
_START_TIME = 19
_MEMORY_SIZE = 20
_CODE_START = 23
_STRINGS_START = {"cmdline": 45, "environ": 47}  # the address where each starts. The next field has its end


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
            return bool(int(_stat(self.pid)[_FLAGS]) & _PF_EXITING)
        except OSError:
            return True

    def started_at(self) -> float:
        """Return when it started, in seconds since the epoch."""
        booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return booted_at + self.start / os.sysconf("SC_CLK_TCK")

    def read(self, name: str) -> str:
        """Return one of its files in /proc, or an empty text if that can't be read."""
        try:
            return os.fsdecode(Path(f"/proc/{self.pid}/{name}").read_bytes())
        except OSError:  # it has ended, or is another user's
            return ""

    def _strings(self, name: str) -> list[str]:
        """Return the strings in its `cmdline` or `environ`, or none if they can't be read.

        Both files are empty for a moment while the process calls exec(), as a wrapper script does, so an empty result
        is retried. Each try is one unbuffered read, because an exec() between two reads would truncate the data.
        """
        deadline = time.monotonic() + _EXEC_SECONDS
        try:
            while True:
                with open(f"/proc/{self.pid}/{name}", "rb", buffering=0) as file:
                    data = file.read(_MOST_BYTES)
                if data or self._is_really_empty(name) or time.monotonic() > deadline:
                    return os.fsdecode(data).split("\0")
                time.sleep(0.001)
        except OSError:  # it has ended, or is another user's
            return []

    def _is_really_empty(self, name: str) -> bool:
        """Return whether its `cmdline` or `environ` is permanently empty, and not just while exec() loads a program."""
        fields = _stat(self.pid)
        if int(fields[_MEMORY_SIZE]) == 0:  # a zombie or a kernel thread
            return True
        is_loaded = int(fields[_CODE_START]) > 0
        start = _STRINGS_START[name]
        return is_loaded and fields[start] == fields[start + 1]

    def command(self) -> list[str]:
        return self._strings("cmdline")[:-1]

    def environment(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self._strings("environ") if "=" in entry)

    def directory(self) -> str:
        return os.readlink(f"/proc/{self.pid}/cwd")

    def status(self, key: str) -> list[str]:
        """Return the words after a key in its `status` file, or none."""
        for line in self.read("status").splitlines():
            words = line.split()
            if words and words[0] == f"{key}:":
                return words[1:]
        return []

    def network(self) -> str:
        """Return its network namespace, or an empty text if that can't be read."""
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/ns/net")
        return ""

    def own_pid(self) -> int:
        """Return its process id in its own PID namespace, which differs from `pid` in a container."""
        ids = self.status("NSpid")
        return int(ids[-1]) if ids else self.pid


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _stat(pid: int) -> list[bytes]:
    """Return the fields of a process's `stat` file that follow its name, which may hold blanks and brackets."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def find(pid: int) -> Process | None:
    """Return the live process with that id, or None. A zombie doesn't count, unless it still has other threads."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    is_zombie = fields[_STATE] in (b"Z", b"X")
    if is_zombie and int(fields[_THREADS]) <= 1:  # its other threads may still hold its sockets
        return None
    return Process(pid, start=int(fields[_START_TIME]), parent=int(fields[_PARENT]))


def everyone() -> list[Process]:
    """Return all live processes."""
    processes = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in processes if process]


def oldest_first(processes: Iterable[Process]) -> list[Process]:
    return sorted(processes, key=lambda process: (process.start, process.pid))


def family(roots: Iterable[Process], marker: tuple[str, str] | None = None) -> set[Process]:
    """Return the live processes among `roots`, those that have the marker, and all descendants of both.

    `marker` is the name and value of an environment variable.
    """
    processes = everyone()
    members = set(roots).intersection(processes)
    if marker:
        variable, value = marker
        members |= {process for process in processes if process.environment().get(variable) == value}
    while True:
        pids = {member.pid for member in members}
        children = {process for process in processes if process.parent in pids} - members
        if not children:
            return members
        members |= children


def end(processes: Iterable[Process], timeout: float, first: Process | None = None) -> None:
    """Send SIGTERM to the processes, wait up to `timeout` seconds, and then send SIGKILL. Fail if any survives.

    `first` is signalled and awaited alone, before the others, which then get at most 5 more seconds.
    """
    targets = set(processes)
    if first and first in targets:
        _signal_and_wait([first], signal.SIGTERM, timeout)
    _signal_and_wait(targets, signal.SIGTERM, min(timeout, 5) if first else timeout)
    _signal_and_wait(targets, signal.SIGKILL, 30)
    stuck = sorted(process.pid for process in targets if process.alive())
    if stuck:
        message = f"Processes {stuck} outlive SIGKILL, as they do on a wedged card. Reboot the node."
        raise Failure(message, code=ErrorCode.WEDGED_CARD)


def _signal_and_wait(processes: Iterable[Process], number: int, seconds: float) -> None:
    """Send a signal to those processes that are alive, and wait at most so long for them to end."""
    alive = [process for process in processes if process.alive()]
    for process in alive:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)
    deadline = time.monotonic() + seconds
    while any(process.alive() for process in alive) and time.monotonic() < deadline:
        time.sleep(0.05)
