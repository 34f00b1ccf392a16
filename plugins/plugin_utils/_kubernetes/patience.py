"""How long a run waits for pods."""

from __future__ import annotations

import time

from . import strategy
from .journal import Journal, Stage
from .settings import ClusterSettings
from .view import View

_SCHEDULER_RETRY_SECONDS = 15  # the scheduler retries a pod at most 10 s after room has come free


class Patience:
    """Decides when to stop waiting for pods.

    It has two clocks. One runs from the last time that one more pod passed or became ready. The other runs while
    nothing is moving because a new pod can't be created or scheduled.
    """

    def __init__(self, settings: ClusterSettings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._most_done = 0
        self._advanced_at = time.monotonic()
        # The first reading that showed the block. The reading before it may be long ago, so that can't be used.
        self._blocked_since: float | None = None

    def why_give_up(self, view: View, done: int) -> str:
        """Return why to stop waiting, or "" to go on. `done` counts the pods that have reached the wanted state."""
        now = time.monotonic()
        if done > self._most_done:
            self._most_done = done
            self._advanced_at = now
        if not view.blocked:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = now
        elif why := self._without_a_place(view, now - self._blocked_since):
            return why
        deadline = self._journal.pacing["progressDeadlineSeconds"]
        if now - self._advanced_at > deadline:
            return f"No further pod has come through for {deadline} s."
        return ""

    def _without_a_place(self, view: View, waited: float) -> str:
        """Return why to give up on a pod that has gone unscheduled for `waited` seconds, or "" to go on."""
        need = strategy.need_of_room({**view.spec, "strategy": self._journal.old["strategy"]})
        # Give up early only on the first pod. After that, waiting is worthwhile: the cluster had room for one new pod,
        # and a rollback would need the same room.
        hopeless = bool(need) and view.full and self._journal.stage is Stage.FIRST
        asked_to_wait = self._settings.kubernetes_schedule_timeout is not None
        limit = _SCHEDULER_RETRY_SECONDS if hopeless and not asked_to_wait else self._settings.place_seconds
        if waited <= limit:
            return ""
        return f"A pod has had no place for {waited:.0f} s ({view.blocked.rstrip('.')}). {need}".strip()
