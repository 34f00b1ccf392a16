"""Timers for GPU work, on with BI100_PROFILE=1 and narrowed by the comma-separated globs of BI100_PROFILE_FILTER."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fnmatch import fnmatchcase

import torch
from vllm.logger import init_logger

logger = init_logger(__name__)

_ENABLED = os.environ.get("BI100_PROFILE") == "1"
_GLOBS = [glob.strip() for glob in os.environ.get("BI100_PROFILE_FILTER", "").split(",") if glob.strip()] or ["*"]
_UNTIMED = nullcontext()


def bi100_timer(name: str) -> AbstractContextManager[None]:
    """Log how long the block's work takes on the device. A timer that is off never touches the device."""
    if _ENABLED and any(fnmatchcase(name, glob) for glob in _GLOBS) and not _capturing_graph():
        return _timed(name)
    return _UNTIMED


def _capturing_graph() -> bool:
    """Return whether a CUDA graph is being captured, during which synchronising is an error."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _synchronised_clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def _timed(name: str) -> Iterator[None]:
    start = _synchronised_clock()
    yield
    logger.info("[BI100_PROFILE] %s %.3f ms", name, (_synchronised_clock() - start) * 1000)
