"""What a node remembers of the rollouts that came to it, as it tells the controller."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Mapping

from .settings import fill


@dataclass(frozen=True)
class Stamp:
    """A rollout on one node. A run that finishes an earlier one's work, or catches up with it, takes over its id."""

    rollout: str
    time: float
    wanted: str = ""  # a fingerprint of the files and the launch
    begun: bool = False  # the node was drained for it, and isn't back on its last good release


@dataclass(frozen=True)
class Past:
    """The last rollouts that came to a node, and what they left unfinished."""

    touched: bool = False
    finished: Stamp | None = None  # the last rollout that changed the node
    attempt: Stamp | None = None  # a later one that meant to
    lacks_id: bool = False  # its last rollout was made by a release that gave none
    stood: Mapping[str, str] | None = None  # in the balancer, before an unfinished rollout's drain
    current_generation: str = ""  # of its last good release, if the inventory still has that one's launch

    @property
    def last(self) -> Stamp | None:
        """Return the last rollout that began to change the node, whether or not it finished."""
        if self.attempt and self.attempt.begun:
            return self.attempt
        return self.finished

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Past:
        stamps = {name: fill(Stamp, data[name]) for name in ("finished", "attempt") if data.get(name)}
        return fill(cls, {**data, **stamps})

    def dump(self) -> dict[str, Any]:
        return asdict(self)
