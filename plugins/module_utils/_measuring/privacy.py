"""Keep the prompts of the operator's workload out of the server's log."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator, Mapping, NoReturn, Sequence

from .._base import logs
from .._base.procs import Process
from .._serving import command

_QUIET_SINCE = (0, 10, 1)  # the first vLLM that logs no prompts unless it is asked to
_LOGGING_FLAGS = ("--enable-log-requests", "--log-requests")
_KEPT_BYTES = 1 << 20  # how much of the end of the new log is redacted and kept. The rest is dropped


def how_to_silence(words: Sequence[str], vllm_version: str) -> str:
    """Return advice on the flag that stops this command from logging prompts, or "" if it logs none.

    `--max-log-len 0` isn't enough, since vLLM still logs a request's schema.
    """
    for flag in _LOGGING_FLAGS:
        if command.position(words, flag):
            return f"Remove {flag} from the server's command"
    release = tuple(int(number) for number in re.findall(r"\d+", vllm_version)[:3])
    logs_by_default = bool(release) and release < _QUIET_SINCE
    if logs_by_default and not command.position(words, "--disable-log-requests"):
        return "Add --disable-log-requests to the server's command"
    return ""


def _outputs(server: Process) -> list[Path]:
    return [Path(f"/proc/{server.pid}/fd/{number}") for number in (1, 2)]


def can_erase(server: Process) -> bool:
    """Return whether the server's stdout and stderr each go to a writable file or to /dev/null.

    Output to a pipe, a socket or a terminal can't be erased. The journal and a container's log are fed by those.
    """
    try:
        return all(_is_null(path) or (path.is_file() and os.access(path, os.W_OK)) for path in _outputs(server))
    except OSError:
        return False


def _is_null(path: Path) -> bool:
    """Return whether the path is the null device. Device numbers are compared, as a container has its own file."""
    return path.is_char_device() and path.stat().st_rdev == os.stat(os.devnull).st_rdev


@contextlib.contextmanager
def erasing(server: Process) -> Iterator[None]:
    """When the block ends, remove all clients' text from what the server has logged to files during it.

    That also happens if the server dies. A forked child stands by to do it in case this process is killed.
    """
    positions = _open_logs(server)
    if not positions:
        yield
        return
    reader, writer = os.pipe()
    watchdog = os.fork()
    if not watchdog:
        os.close(writer)
        _erase_if_orphaned(reader, positions)
    try:
        yield
    finally:
        try:
            _redact(positions)
            os.write(writer, b"done")
        finally:
            for descriptor in (reader, writer, *positions):
                os.close(descriptor)
            os.waitpid(watchdog, 0)


def _open_logs(server: Process) -> dict[int, int]:
    """Open each file to which the server writes, and return its present size by its descriptor."""
    positions: dict[int, int] = {}
    for path in _outputs(server):
        with contextlib.suppress(OSError):
            is_open = any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in positions)
            if path.is_file() and not is_open:
                descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
                positions[descriptor] = os.fstat(descriptor).st_size
    return positions


def _erase_if_orphaned(reader: int, positions: Mapping[int, int]) -> NoReturn:
    """In the forked child, wait on the pipe, and redact the logs if the parent exits without writing to it."""
    try:
        os.setsid()  # so that a signal to the parent's group or terminal misses it
        if not os.read(reader, 1):
            _redact(positions)
    finally:
        os._exit(0)


def _redact(positions: Mapping[int, int]) -> None:
    """Rewrite each log from its position on, keeping only a redacted copy of the end of that part."""
    for descriptor, position in positions.items():
        size = os.fstat(descriptor).st_size
        start = position if position <= size else 0  # a file that has shrunk was truncated meanwhile
        end = os.pread(descriptor, _KEPT_BYTES, max(start, size - _KEPT_BYTES))
        os.ftruncate(descriptor, start)
        os.write(descriptor, logs.shareable(end.decode(errors="replace")).encode())
