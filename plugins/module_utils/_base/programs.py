"""Run a tool, such as systemctl, nginx or git, to its end. `Machine` runs the programs that need the service's user."""

from __future__ import annotations

import subprocess
from typing import IO, Any, Mapping, Sequence


def run(
    command: Sequence[str],
    *,
    timeout: float,
    stdin: bytes | IO[bytes] = b"",
    env: Mapping[str, str] | None = None,
    stderr: int = subprocess.PIPE,
) -> subprocess.CompletedProcess[bytes]:
    """Run a program, and return its exit status and what it printed. It never reads our own standard input.

    Raises OSError if it can't be started. After `timeout` seconds it is killed, and TimeoutExpired is raised.
    """
    source: dict[str, Any] = {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=stderr, timeout=timeout, **source)
