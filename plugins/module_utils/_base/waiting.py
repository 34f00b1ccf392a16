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
class _Board:
    path: str
    descriptor: int | None = None
    next_look: float = 0
    step: str = ""


_boards: list[_Board] = []


def path_of(token: str) -> str:
    return f"/tmp/bi100-waiting-{token}"


@contextlib.contextmanager
def shown(token: str) -> Iterator[None]:
    """`token` is the controller's random name for this step. Outside this, `say` does nothing."""
    _boards[:] = [_Board(path_of(token), next_look=time.monotonic() + _COSTLY_EVERY)] if token else []
    try:
        yield
    finally:
        for board in _boards:
            if board.descriptor is not None:
                with contextlib.suppress(OSError):
                    os.unlink(board.path)
        _boards.clear()


def begin(step: str) -> None:
    """Name the step that a call of several has come to. The file has it on its first line."""
    for board in _boards:
        board.step = step
    say("")


def say(what: str | Callable[[], str]) -> None:
    """Give a function for a text that is costly to find. A note that can't be left never fails the step."""
    for board in _boards:
        if callable(what):
            if time.monotonic() < board.next_look:
                return
            board.next_look = time.monotonic() + _COSTLY_EVERY
        with contextlib.suppress(OSError, Failure):
            text = what() if callable(what) else what
            data = f"{board.step}\n{text}".encode(errors="replace")
            if board.descriptor is None:
                board.descriptor = os.open(board.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            os.pwrite(board.descriptor, data, 0)
            os.ftruncate(board.descriptor, len(data))
