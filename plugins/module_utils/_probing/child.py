"""Run a child process that reports JSON events on its output, and kill it if it falls silent.

A hung GPU kernel can only be timed out from another process. The events are those of the engine protocol in
docs/writing-patches.md.
"""

from __future__ import annotations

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
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True)
class Deadlines:
    """The seconds for which a child may be silent: `run` after a `run` event, and `compile` at any other time."""

    compile: float
    run: float


def events(
    machine: Machine, command: Sequence[str], context: Context, request: Mapping[str, Any], deadlines: Deadlines
) -> Iterator[dict[str, Any]]:
    """Start a child with the request on its standard input, and yield its events. The child is killed at the end.

    The last event is the child's `done`, or else a `hung` or `crashed` with a `reason`, which we make up here.
    """
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(json.dumps({"format": 1, **request}).encode())
        stdin.seek(0)
        child = machine.spawn(command, context, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        try:
            for event in _follow(child, deadlines):
                yield event
                if event["event"] in ("done", "hung"):
                    return
            last_words = _last_lines(stderr)
            yield {"event": "crashed", "reason": f"{_how_it_ended(child)}. {last_words}".strip()}
        finally:
            machine.kill(child)


def _last_lines(stderr: IO[bytes]) -> str:
    """Return the last three lines of a file as one, without the marks that Python draws under a traceback's code."""
    size = stderr.seek(0, os.SEEK_END)
    stderr.seek(max(0, size - 2000))
    stripped = (line.strip(" ^~") for line in stderr.read().decode(errors="replace").splitlines())
    lines = [line for line in stripped if line]
    return " | ".join(lines[-3:])


def _follow(child: subprocess.Popen[bytes], deadlines: Deadlines) -> Iterator[dict[str, Any]]:
    """Yield the events that a child prints until its output ends, and `hung` whenever it is past its deadline."""
    output = cast("IO[bytes]", child.stdout)
    phase = "compile"
    last_event_at = time.monotonic()
    unfinished_line = b""
    while True:
        limit = deadlines.run if phase == "run" else deadlines.compile
        if time.monotonic() > last_event_at + limit:
            yield {"event": "hung", "reason": f"no result within the {limit:g} s to {phase}"}
        if not _is_readable(output, within=0.2):
            if child.poll() is None:  # the pipe may stay open after the child's exit, held by a grandchild
                continue
            if not _is_readable(output, within=0):
                return
        data = os.read(output.fileno(), 1 << 16)
        if not data:
            return
        *lines, unfinished_line = (unfinished_line[-_LONGEST_LINE:] + data).split(b"\n")
        for line in lines:
            if event := _event_in(line):
                phase = "run" if event["event"] == "run" else "compile"
                last_event_at = time.monotonic()
                yield event


def _is_readable(stream: IO[bytes], within: float) -> bool:
    readable, _, _ = select.select([stream], [], [], within)
    return bool(readable)


def _event_in(line: bytes) -> dict[str, Any] | None:
    """Return the event at the end of a line, if it has one. A library may have printed before it."""
    _, prefix, rest = line.partition(_PREFIX)
    if not prefix:
        return None
    try:
        event: dict[str, Any] = json.loads(b"{" + rest)
    except ValueError:
        return None
    return event if "event" in event else None


def _how_it_ended(child: subprocess.Popen[bytes]) -> str:
    """Wait a little for a child that has closed its output, and return its exit status or signal in words."""
    try:
        status = child.wait(10)
    except subprocess.TimeoutExpired:
        return "it closed its output"
    if status >= 0:
        return f"exit status {status}"
    try:
        return f"killed by {signal.Signals(-status).name}"
    except ValueError:  # most real-time signals have no name
        return f"killed by signal {-status}"
