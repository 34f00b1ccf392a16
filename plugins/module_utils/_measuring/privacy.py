"""Keep a site's workload out of its server's log."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from pathlib import Path
from typing import Iterator, Sequence

from .._base import logs
from .._base.procs import Process
from .._serving import command

_QUIET_SINCE = (0, 10, 1)  # the first vLLM that logs no prompts unless it is asked to
_KEPT_BYTES = 1 << 20


def logs_prompts(words: Sequence[str], vllm_version: str) -> bool:
    """Return whether a server with that command writes its prompts to its output."""
    if command.option(words, "--max-log-len") == "0":
        return False
    if command.position(words, "--enable-log-requests") or command.position(words, "--log-requests"):
        return True
    release = tuple(map(int, re.findall(r"\d+", vllm_version)[:3]))
    return bool(release) and release < _QUIET_SINCE and not command.position(words, "--disable-log-requests")


def _outputs(server: Process) -> list[Path]:
    return [Path(f"/proc/{server.pid}/fd/{number}") for number in (1, 2)]


def can_erase(server: Process) -> bool:
    """Return whether the server's output goes to files or to nowhere. The journal and a container's log are pipes."""
    try:
        return all(path.is_char_device() or (path.is_file() and os.access(path, os.W_OK)) for path in _outputs(server))
    except OSError:
        return False


@contextlib.contextmanager
def erasing(server: Process) -> Iterator[None]:
    """Cut down whatever the server logs meanwhile to what holds nothing of a client's. The server may die meanwhile."""
    with contextlib.ExitStack() as stack:
        seen = set()
        for path in _outputs(server):
            with contextlib.suppress(OSError):
                info = path.stat()
                if stat.S_ISREG(info.st_mode) and info.st_ino not in seen:
                    seen.add(info.st_ino)
                    descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
                    stack.callback(os.close, descriptor)
                    stack.callback(_cut_down, descriptor, info.st_size)
        yield


def _cut_down(descriptor: int, position: int) -> None:
    size = os.fstat(descriptor).st_size
    position = position if position <= size else 0  # a shorter file was begun anew
    end = os.pread(descriptor, _KEPT_BYTES, max(position, size - _KEPT_BYTES))
    os.ftruncate(descriptor, position)
    os.write(descriptor, logs.shareable(end.decode(errors="replace")).encode())
