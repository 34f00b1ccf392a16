"""Tell the controller what a long step is waiting for.

An Ansible module can send nothing until it ends, so it writes a status file, which the controller polls.
"""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Callable, Iterator

from .errors import Failure

_COSTLY_EVERY = 3  # seconds between two calls of a function that is given to `say`


@dataclass
class _StatusFile:
    """The file that the controller polls: the step's name on the first line, and then the latest note."""

    path: str
    descriptor: int | None = None  # None until the first write creates the file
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
    """Make `say` and `begin` write the status file during this block, and remove the file afterwards.

    `token` is the controller's random name for the file. Without one, or outside this block, they do nothing.
    """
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
    """Record which step of a remote call is starting, and clear the previous step's note."""
    if _status_file:
        _status_file.step = step
    say("")


def say(what: str | Callable[[], str]) -> None:
    """Write what the step is waiting for to the status file. A failure to write it never fails the step.

    Pass a function if the text is costly to compute: it is called at most every few seconds.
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
