"""Keep the report file up to date during a run, and mark it as interrupted if the controller is killed.

A killed ansible-playbook can write nothing, so a separate process watches the ledger. That process ends once the run's
final report is written.
"""

from __future__ import annotations

import contextlib
import gc
import os
import time
from typing import Any, cast
from urllib.parse import quote

from .._reporting import folder, report
from .._rollout import holder
from .._rollout.ledger import Entry, Ledger
from .._rollout.state import HostRun, Json
from . import notify
from .action import Action

_LOOK_EVERY = 0.1
_REWRITE_EVERY = 30  # seconds after which even an unchanged report is written again, to show that the run lives
# After a write, pause this many times as long as it took, so that a large report doesn't use up the controller's CPU.
_PAUSE_FACTOR = 10


class _RememberingLedger(Ledger):
    """A ledger that still knows its entries after Ansible has removed their folder, as it does on Ctrl-C."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[str, tuple[object, Any]] = {}

    def _read(self, name: str, blank: Entry) -> Entry:
        """Return an entry of the ledger, which is read again only if its file has been replaced."""
        known_identity, entry = self._seen.get(name, (None, blank))
        identity = folder.identity(self.folder / quote(name, safe=""))
        if identity is not None and identity != known_identity:
            with contextlib.suppress(OSError):
                newer = super()._read(name, None)
                if newer is not None:
                    entry = newer
                    self._seen[name] = (identity, entry)
        return cast(Entry, entry)


class _ReportWatcher:
    """Rewrites the run's report whenever the ledger shows progress."""

    def __init__(self, action: Action) -> None:
        self.action = action
        self.draft = folder.Draft(action.report_dir(), action.ledger.run)
        self.controller = holder.this_run(action.ledger.run)
        self.ledger = _RememberingLedger()

    def hosts(self) -> list[HostRun]:
        return [self.ledger.host(name) for name in self.ledger.schedule().hosts]

    def report(self) -> Json:
        return self.action.report()

    def write_progress(self) -> None:
        self.draft.write(report.in_progress(self.report()))

    def follow(self) -> Json | None:
        """Keep the report up to date until the run ends.

        If the run dies without a final report, write one that says so and return it. Otherwise return None.
        """
        self.action.ledger = self.ledger
        written_state = None
        written_at = 0.0
        rest_until = 0.0
        while not self.draft.superseded():
            ended = holder.has_ended(self.controller)
            state = (
                self.ledger.halted(),
                self.ledger.schedule().pods,
                [(host.phase, host.error) for host in self.hosts()],
            )
            if ended:
                last = report.interrupted(self.report())
                return last if self.draft.write(last) else None
            now = time.monotonic()
            if now > rest_until and (state != written_state or now > written_at + _REWRITE_EVERY):
                with contextlib.suppress(OSError):  # a full disk may have room again by the next time
                    self.write_progress()
                written_state = state
                written_at = time.monotonic()
                rest_until = written_at + (written_at - now) * _PAUSE_FACTOR
            time.sleep(_LOOK_EVERY)
        return None


def watch(action: Action) -> None:
    """Write the report so far, and leave a process behind that keeps it up to date.

    Call it once the schedule is in the ledger. A report that can't be written raises here, before any drain.
    """
    watcher = _ReportWatcher(action)
    url = notify.url_of(action)
    watcher.write_progress()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        # Otherwise, garbage-collecting one of Ansible's file objects would close a descriptor number that we have
        # reused.
        gc.freeze()
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.setsid()
        if os.fork() == 0:  # fork again, so that no parent has to reap the watcher
            last_report = watcher.follow()
            if last_report:
                notify.post(url, notify.HALTED, last_report)
    finally:
        os._exit(0)
