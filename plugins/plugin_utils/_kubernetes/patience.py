"""How long a run waits for pods."""

from __future__ import annotations

import time

from . import strategy
from .journal import Journal, Stage
from .settings import ClusterSettings
from .view import View

_RECONSIDERED = 15  # seconds. The scheduler tries a pod again at most 10 s after room has come free


class Patience:
    """Decides when to stop waiting for pods.

    It has two clocks: one since the last pod came through, and one that runs only while a pod's place is all that
    lacks.
    """

    def __init__(self, settings: ClusterSettings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._most_through = 0
        self._advanced_at = time.monotonic()
        self._blocked_since: float | None = None  # not the last look before it, which may be long ago

    def exhausted(self, view: View, through: int) -> str:
        """Return why to wait no longer, or nothing. `through` counts the pods that are as they should be."""
        now = time.monotonic()
        if through > self._most_through:
            self._most_through = through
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
        """Return why to give up on a pod that has had no place for `waited` seconds, or nothing."""
        need = strategy.need_of_room({**view.spec, "strategy": self._journal.old["strategy"]})
        # Past the first pod a place is worth waiting for: there was one, and the way back would need it too.
        hopeless = bool(need) and view.full and self._journal.stage is Stage.FIRST
        asked_to_wait = self._settings.kubernetes_schedule_timeout is not None
        limit = _RECONSIDERED if hopeless and not asked_to_wait else self._settings.place_seconds
        if waited <= limit:
            return ""
        return f"A pod has had no place for {waited:.0f} s ({view.blocked.rstrip('.')}). {need}".strip()
