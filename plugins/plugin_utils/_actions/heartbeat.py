"""A line on the terminal while a step takes long: wave, node, step, time spent, and what it waits for."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._base import redact, waiting
from ...module_utils._base.vocabulary import Step
from .._inputs import ansible_internals
from .._reporting import tables
from .._rollout.ledger import Ledger

EVERY = 11  # seconds from one line to the next
_READ_SECONDS = 3  # the time limit for reading the node's progress note
_FIRST_LINE_DELAY = 1  # seconds before a step's first line, so that the node can write its progress note


def _read_note(action: ActionBase, token: str) -> str:
    """Return the note that the step has left on the node about its progress, or nothing if that can't be had soon."""
    notes = []

    def read() -> None:
        with contextlib.suppress(AnsibleError, OSError):
            notes.append(ansible_internals.run_on_second_connection(action, f"cat {waiting.path_of(token)}") or "")

    _start(read).join(_READ_SECONDS)
    return notes[0] if notes else ""


def _start(work: Callable[[], None]) -> threading.Thread:
    """Start a thread that has this one's context, in which Ansible keeps the task's state."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def beating(
    action: ActionBase, ledger: Ledger, host: str, step: Step, name: str, token: str, secrets: Sequence[str]
) -> Iterator[None]:
    """Print a line of progress every few seconds, while the block runs.

    During a wave, the timer carries over from one step to the next, so that a series of short steps also prints lines.
    """
    schedule = ledger.schedule()
    started = time.time()
    over = threading.Event()
    is_in_its_wave = ledger.host(host).out_of_service or step is Step.SOAK
    wave_number = schedule.number(host) if is_in_its_wave else None
    last_line_time = ledger.kept(host, "line").get("time", started) if wave_number is not None else started
    ledger.keep(host, "line", {"time": last_line_time})

    def beat() -> None:
        """Print a line of progress at regular times, until the call is over."""
        due = max(last_line_time + EVERY, started + _FIRST_LINE_DELAY)
        while not over.wait(due - time.time()):
            note = _read_note(action, token)
            wave = "" if wave_number is None else f"wave {wave_number + 1} of {len(schedule.waves)}"
            reached, _, detail = (part.strip() for part in note.partition("\n"))
            doing = tables.doing(reached or step, name)
            Display().display(tables.progress(wave, host, doing, time.time() - started, redact.text(detail, secrets)))
            ledger.keep(host, "line", {"time": time.time()})
            due = time.time() + EVERY

    thread = _start(beat)
    try:
        yield
    finally:
        over.set()
        thread.join()
