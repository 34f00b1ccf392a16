"""The inference servers that run on this machine, whatever the settings say."""

from __future__ import annotations

import os
from typing import Sequence

from .._base import procs
from .._base.procs import Process
from .command import server_words, serves_sglang


def engine_of(command: Sequence[str]) -> str:
    """`vllm` or `sglang` for a server's own Python, and nothing for a shell or a `sudo` that only names one."""
    if not (command and os.path.basename(command[0]).startswith(("python", "vllm", "sglang"))):
        return ""
    if serves_sglang(command):
        return "sglang"
    return "vllm" if server_words(command) else ""


def servers() -> list[Process]:
    """Oldest first. A forked worker has its server's command line, so only the top-most process counts."""
    everyone = {each.pid: each for each in procs.everyone()}
    found = {pid for pid, each in everyone.items() if engine_of(each.command())}

    def below_another(process: Process) -> bool:
        parent = everyone.get(process.parent)
        return parent is not None and (parent.pid in found or below_another(parent))

    return sorted((everyone[pid] for pid in found if not below_another(everyone[pid])), key=lambda p: (p.start, p.pid))
