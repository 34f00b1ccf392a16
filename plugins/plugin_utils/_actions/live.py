"""Keeps the report true while a run goes on, and when its controller dies.

A killed controller writes nothing, so a process of its own watches the ledger. It ends with the run's last report.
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
_SIGN_OF_LIFE = 30
_REST = 10  # times as long as writing took, so that a large fleet's report leaves the controller its processor


class _Memory(Ledger):
    """Still knows the entries after Ansible has removed its temporary folder, as it does on Ctrl-C."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[str, tuple[object, Any]] = {}

    def _read(self, name: str, blank: Entry) -> Entry:
        known, entry = self._seen.get(name, (None, blank))
        if (now := folder.identity(self.folder / quote(name, safe=""))) not in (None, known):
            with contextlib.suppress(OSError):
                if (found := super()._read(name, None)) is not None:
                    self._seen[name] = now, (entry := found)
        return cast(Entry, entry)


class _Watcher:
    def __init__(self, action: Action) -> None:
        self.action, self.draft = action, folder.Draft(action.report_dir(), action.ledger.run)
        self.controller = holder.this_run(action.ledger.run)
        self.ledger = _Memory()

    def hosts(self) -> list[HostRun]:
        return [self.ledger.host(name) for name in self.ledger.schedule().hosts]

    def report(self) -> Json:
        return self.action.report()

    def write_progress(self) -> None:
        self.draft.write(report.in_progress(self.report()))

    def follow(self) -> Json | None:
        """Until the run ends. If that was before its last report, this writes and returns one."""
        self.action.ledger = self.ledger
        shown, written, rested = None, 0.0, 0.0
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
            if now > rested and (state != shown or now > written + _SIGN_OF_LIFE):
                with contextlib.suppress(OSError):  # a full disk may have room again by the next time
                    self.write_progress()
                shown, written = state, time.monotonic()
                rested = written + (written - now) * _REST
            time.sleep(_LOOK_EVERY)
        return None


def watch(action: Action) -> None:
    """Call it once the schedule is in the ledger. A report that can't be written raises here, before any drain."""
    watcher, url = _Watcher(action), notify.url_of(action)
    watcher.write_progress()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        gc.freeze()  # or collecting one of Ansible's files would close a descriptor that is ours by then
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.setsid()
        if not os.fork() and (last := watcher.follow()):
            notify.post(url, notify.HALTED, last)
    finally:
        os._exit(0)
