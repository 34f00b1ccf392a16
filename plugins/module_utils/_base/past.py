"""What a node remembers of the rollouts that came to it, as it tells the controller."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Mapping, Sequence

from .settings import fill


@dataclass(frozen=True)
class Stamp:
    """A rollout on one node. A run that finishes an earlier one's work takes over its id."""

    rollout: str
    time: float
    wanted: str = ""  # a fingerprint of the files and the launch
    begun: bool = False  # the node was drained for it, and isn't back on its last good release


@dataclass(frozen=True)
class Unstamped:
    """What is known of the last rollout where it left no id."""

    before: str  # the generation that served before it
    change: str  # what serves now, if that is something else
    unfinished: bool = False
    undone: bool = False  # a rollback on request came after it
    older: Sequence[str] = ()  # generations from which it was upgraded


@dataclass(frozen=True)
class Past:
    touched: bool = False
    finished: Stamp | None = None  # the last rollout that changed the node
    attempt: Stamp | None = None  # a later one that meant to
    unstamped: Unstamped | None = None
    stood: Mapping[str, str] | None = None  # in the balancer, before an unfinished rollout's drain

    @property
    def last(self) -> Stamp | None:
        return self.attempt if self.attempt and self.attempt.begun else self.finished

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Past:
        parts = {"finished": Stamp, "attempt": Stamp, "unstamped": Unstamped}
        return fill(cls, {**data, **{name: fill(kind, data[name]) for name, kind in parts.items() if data.get(name)}})

    def dump(self) -> dict[str, Any]:
        return asdict(self)
