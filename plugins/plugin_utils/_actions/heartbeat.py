"""A line on the terminal while a step takes long: wave, node, step, time spent, and what it waits for."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._base import redact, waiting
from ...module_utils._base.vocabulary import Step
from .._reporting import tables
from .._rollout.ledger import Ledger

EVERY, _PEEK = 11, 3  # seconds from one line to the next, and for asking the node
_SOON = 1  # a step's first line waits so long, for the node to leave a note


def _peek(action: ActionBase, token: str, found: list[str]) -> None:
    """Over a second connection, since the step holds the first."""
    twin = copy.copy(action)
    twin._connection = copy.copy(action._connection)
    twin._connection.become = copy.copy(action._connection.become)
    with contextlib.suppress(AnsibleError, OSError):
        result = twin._low_level_execute_command(f"cat {waiting.path_of(token)}")
        found += [] if result["rc"] else [result["stdout"]]


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def beating(
    action: ActionBase, ledger: Ledger, host: str, step: Step, name: str, token: str, secrets: Sequence[str]
) -> Iterator[None]:
    """In a wave the lines keep their pace from one step to the next, so that many short steps aren't silent."""
    schedule, started, over = ledger.schedule(), time.time(), threading.Event()
    number = schedule.number(host) if ledger.host(host).out_of_service or step is Step.SOAK else None
    last = ledger.kept(host, "line").get("time", started) if number is not None else started
    ledger.keep(host, "line", {"time": last})

    def beat() -> None:
        due = max(last + EVERY, started + _SOON)
        while not over.wait(due - time.time()):
            found: list[str] = []
            _start(lambda: _peek(action, token, found)).join(_PEEK)  # noqa: B023
            wave = "" if number is None else f"wave {number + 1} of {len(schedule.waves)}"
            reached, _, detail = (part.strip() for part in "".join(found).partition("\n"))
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
