"""Supervise a child that speaks the engine protocol. A hung GPU kernel can only be timed out from outside."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import IO, Any, Iterator, Mapping, Sequence, cast

from .._base.machine import Context, Machine

_PREFIX = b"BI100 {"


@dataclass(frozen=True)
class Deadlines:
    compile: float
    run: float


def events(
    machine: Machine, command: Sequence[str], context: Context, request: Mapping[str, Any], deadlines: Deadlines
) -> Iterator[dict[str, Any]]:
    """The child's events. The last is `done`, or one of ours: `hung` or `crashed`, with a `reason`."""
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(json.dumps({"format": 1, **request}).encode())
        stdin.seek(0)
        child = machine.spawn(command, context, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        try:
            for event in _follow(child, deadlines):
                yield event
                if event["event"] in ("done", "hung"):
                    return
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 2000))
            lines = (line.strip(" ^~") for line in stderr.read().decode(errors="replace").splitlines())
            last_words = " | ".join([*filter(None, lines)][-3:])
            yield {"event": "crashed", "reason": f"{_exit(child)}. {last_words}".strip()}
        finally:
            machine.kill(child)


def _follow(child: subprocess.Popen[bytes], deadlines: Deadlines) -> Iterator[dict[str, Any]]:
    output = cast("IO[bytes]", child.stdout)
    phase, since, pending = "compile", time.monotonic(), b""
    while True:
        limit = getattr(deadlines, phase)
        if time.monotonic() > since + limit:
            yield {"event": "hung", "reason": f"no result within the {limit:g} s to {phase}"}
        if not select.select([output], [], [], 0.2)[0]:
            if child.poll() is None:  # the pipe alone can't tell: a process that the child started may hold it
                continue
            if not select.select([output], [], [], 0)[0]:
                return
        data = os.read(output.fileno(), 1 << 16)
        if not data:
            return
        *lines, pending = (pending[-(1 << 20) :] + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, KeyError):
                event = json.loads(line[line.index(_PREFIX) + len(_PREFIX) - 1 :])
                phase, since = "run" if event["event"] == "run" else "compile", time.monotonic()
                yield event


def _exit(child: subprocess.Popen[bytes]) -> str:
    try:
        status = child.wait(10)
    except subprocess.TimeoutExpired:
        return "it closed its output"
    return f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
