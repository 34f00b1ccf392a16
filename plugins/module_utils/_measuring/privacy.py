"""Keep a site's workload out of its server's log."""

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
_KEPT_BYTES = 1 << 20


def how_to_silence(words: Sequence[str], vllm_version: str) -> str:
    """Return the change that keeps a server with this command from logging prompts, or nothing if it logs none.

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
    """Return whether the server's output goes only to files or to nowhere.

    The journal and a container's log are fed by a pipe, a socket or a terminal.
    """
    try:
        return all(_is_null(path) or (path.is_file() and os.access(path, os.W_OK)) for path in _outputs(server))
    except OSError:
        return False


def _is_null(path: Path) -> bool:
    """Return whether the path is the null device, of which each container has its own file."""
    return path.is_char_device() and path.stat().st_rdev == os.stat(os.devnull).st_rdev


@contextlib.contextmanager
def erasing(server: Process) -> Iterator[None]:
    """Cut down whatever the server logs meanwhile to what holds nothing of a client's.

    That also happens if the server dies, or if this process is killed.
    """
    positions = _open_logs(server)
    if not positions:
        yield
        return
    reader, writer = os.pipe()
    deputy = os.fork()
    if not deputy:
        os.close(writer)
        _erase_if_orphaned(reader, positions)
    try:
        yield
    finally:
        try:
            _cut_down(positions)
            os.write(writer, b"done")
        finally:
            for descriptor in (reader, writer, *positions):
                os.close(descriptor)
            os.waitpid(deputy, 0)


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
    """Wait in a forked child, and cut the logs down if the parent ends without saying that it has."""
    try:
        os.setsid()  # so that a signal to the parent's group or terminal misses it
        if not os.read(reader, 1):
            _cut_down(positions)
    finally:
        os._exit(0)


def _cut_down(positions: Mapping[int, int]) -> None:
    """Replace the part of each log after its position by what may be shared of that part's end."""
    for descriptor, position in positions.items():
        size = os.fstat(descriptor).st_size
        start = position if position <= size else 0  # a shorter file was begun anew
        end = os.pread(descriptor, _KEPT_BYTES, max(start, size - _KEPT_BYTES))
        os.ftruncate(descriptor, start)
        os.write(descriptor, logs.shareable(end.decode(errors="replace")).encode())
