"""The inference servers that run on this machine, whatever the settings say."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Sequence

from .._base import procs
from .._base.procs import Process
from .command import as_module, engine, is_python, script

_TITLES = ("VLLM::", "sglang::")  # as the engines' workers rename themselves
_LIBRARY = re.compile(r"/vllm/_\w+\.\S*so$|-packages/(sgl_kernel|ixformer)/", re.M)
_IMPORT = re.compile(rb"^\s*(from|import)\s+(vllm|sglang)\b", re.M)
_SCRIPT_BYTES = 1 << 20


def engine_of(command: Sequence[str]) -> str:
    """`vllm` or `sglang` for a server's own Python, and nothing for a shell or a `sudo` that only names one."""
    return engine(command) if is_python(command) else ""


def is_engine(process: Process) -> bool:
    """Return whether a process runs an engine's code: a guard against stopping something else that holds the port.

    The engine's name in a folder's, a user's or an argument doesn't count.
    """
    command = process.command()
    if engine_of(command) or "".join(command[:1]).startswith(_TITLES):
        return True
    if not is_python(command):
        return False
    return _runs_part_of_vllm(command) or bool(_LIBRARY.search(process.read("maps"))) or _imports_an_engine(process)


def _runs_part_of_vllm(command: Sequence[str]) -> bool:
    """Return whether Python was given a module or an entry point of the package, to which a site may have added."""
    for before, word in zip(command, command[1:]):
        if not word.startswith("-"):
            return word.startswith("vllm.") if before == "-m" else as_module(word).startswith("vllm.entrypoints.")
    return False


def _imports_an_engine(process: Process) -> bool:
    """Return whether the process runs a script of the site's own around an engine."""
    if name := script(process.command()):
        with contextlib.suppress(OSError):
            path = Path(f"/proc/{process.pid}/root{os.path.join(process.directory(), name)}")
            if path.is_file():
                with path.open("rb") as source:
                    return bool(_IMPORT.search(source.read(_SCRIPT_BYTES)))
    return False


def servers() -> list[Process]:
    """Oldest first. A forked worker has its server's command line, so only the top-most process counts."""
    everyone = {each.pid: each for each in procs.everyone()}
    found = {pid for pid, each in everyone.items() if engine_of(each.command())}

    def below_another(process: Process) -> bool:
        parent = everyone.get(process.parent)
        return parent is not None and (parent.pid in found or below_another(parent))

    return sorted((everyone[pid] for pid in found if not below_another(everyone[pid])), key=lambda p: (p.start, p.pid))
