"""What a long step is waiting for. A module can send nothing before it ends, so the controller reads it from a file."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Callable, Iterator

from .errors import Failure

_COSTLY_EVERY = 3  # seconds


@dataclass
class _StatusFile:
    path: str
    descriptor: int | None = None  # from the first note on
    next_costly_note: float = 0
    step: str = ""

    def write(self, text: str) -> None:
        data = f"{self.step}\n{text}".encode(errors="replace")
        if self.descriptor is None:
            self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.pwrite(self.descriptor, data, 0)
        os.ftruncate(self.descriptor, len(data))

    def remove(self) -> None:
        if self.descriptor is not None:
            with contextlib.suppress(OSError):
                os.unlink(self.path)


_status_file: _StatusFile | None = None  # only inside `shown`


def path_of(token: str) -> str:
    return f"/tmp/bi100-waiting-{token}"


@contextlib.contextmanager
def shown(token: str) -> Iterator[None]:
    """Let `say` reach the controller, whose random name for this step is `token`. Outside this, it does nothing."""
    global _status_file
    _status_file = None
    if token:
        _status_file = _StatusFile(path_of(token), next_costly_note=time.monotonic() + _COSTLY_EVERY)
    try:
        yield
    finally:
        if _status_file:
            _status_file.remove()
        _status_file = None


def begin(step: str) -> None:
    """Name the step that a call of several has come to. The file has it on its first line."""
    if _status_file:
        _status_file.step = step
    say("")


def say(what: str | Callable[[], str]) -> None:
    """Leave a note of what the step is waiting for. A note that can't be left never fails the step.

    Give a function for a text that is costly to find: it is called only every few seconds.
    """
    file = _status_file
    if file is None:
        return
    if callable(what):
        if time.monotonic() < file.next_costly_note:
            return
        file.next_costly_note = time.monotonic() + _COSTLY_EVERY
    with contextlib.suppress(OSError, Failure):
        file.write(what() if callable(what) else what)
