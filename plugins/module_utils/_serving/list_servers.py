"""The inference servers that run on this machine, whatever the settings say."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Callable, Sequence, TypeVar

from .._base import procs
from .._base.procs import Process
from .command import as_module, engine, is_python, script

_TITLES = ("VLLM::", "sglang::")  # as the engines' workers rename themselves
_LIBRARY = re.compile(r"/vllm/_\w+\.\S*so$|-packages/(sgl_kernel|ixformer)/", re.M)
_IMPORT = re.compile(rb"^\s*(from|import)\s+(vllm|sglang)\b", re.M)
_SCRIPT_BYTES = 1 << 20
Server = TypeVar("Server")


def engine_of(command: Sequence[str]) -> str:
    """Return `vllm` or `sglang` for a server's own Python, and nothing for a shell or `sudo` that names one."""
    return engine(command) if is_python(command) else ""


def is_engine(process: Process) -> bool:
    """Return whether a process runs an engine's code. This keeps us from stopping another program on the port.

    It isn't enough that the engine's name appears in a folder's name, a user's name or an argument.
    """
    command = process.command()
    is_worker = bool(command) and command[0].startswith(_TITLES)
    if engine_of(command) or is_worker:
        return True
    if not is_python(command):
        return False
    return _runs_part_of_vllm(command) or bool(_LIBRARY.search(process.read("maps"))) or _imports_an_engine(process)


def _runs_part_of_vllm(command: Sequence[str]) -> bool:
    """Return whether Python runs a module or an entry point of vLLM, including one that the site has added."""
    for before, word in zip(command, command[1:]):
        if not word.startswith("-"):
            return word.startswith("vllm.") if before == "-m" else as_module(word).startswith("vllm.entrypoints.")
    return False


def _imports_an_engine(process: Process) -> bool:
    """Return whether the process runs a script of the site's own that imports vLLM or SGLang."""
    if name := script(process.command()):
        with contextlib.suppress(OSError):
            path = Path(f"/proc/{process.pid}/root{os.path.join(process.directory(), name)}")
            if path.is_file():
                with path.open("rb") as source:
                    return bool(_IMPORT.search(source.read(_SCRIPT_BYTES)))
    return False


def servers() -> list[Process]:
    """Return the servers, oldest first. A forked worker has its server's command, so only the top process counts."""
    by_pid = {process.pid: process for process in procs.everyone()}
    engine_pids = {pid for pid, process in by_pid.items() if engine_of(process.command())}

    def below_another(process: Process) -> bool:
        parent = by_pid.get(process.parent)
        return parent is not None and (parent.pid in engine_pids or below_another(parent))

    return procs.oldest_first(by_pid[pid] for pid in engine_pids if not below_another(by_pid[pid]))


def wait_behind_wrapper(
    find_server: Callable[[], Server | None], may_still_start: Callable[[], bool], timeout: float
) -> Server | None:
    """Return the server that a running wrapper starts, or None if the wrapper ends or the time runs out.

    This polls often, so that the caller can stop the server before it uses a card.
    """
    deadline = time.monotonic() + timeout
    while (server := find_server()) is None:
        if not may_still_start() or time.monotonic() > deadline:
            return None
        time.sleep(0.05)
    return server
