"""A node's record of its latest rollouts, in the form in which it is sent to the controller."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Mapping

from .settings import fill


@dataclass(frozen=True)
class Stamp:
    """The id and time of a rollout on one node.

    A run that finishes an earlier rollout, or that applies it to a node which missed it, reuses that rollout's id.
    """

    rollout: str
    time: float
    wanted: str = ""  # a hash of the files and the launch that the rollout was to give the node
    begun: bool = False  # the node was drained for it, and isn't back on its last good release


@dataclass(frozen=True)
class Past:
    """A node's last finished rollout, and any later one that is unfinished."""

    touched: bool = False  # the node has stored at least one good release
    finished: Stamp | None = None  # the last rollout that changed the node
    attempt: Stamp | None = None  # a later rollout that planned to change the node, and hasn't finished
    lacks_id: bool = False  # its last rollout was made by an older version of the collection, which stored no id
    stood: Mapping[str, str] | None = None  # the node's states in the balancer before an unfinished rollout drained it
    # The hash of the patched files, if the inventory still asks for the node's last good release. It is filled only for
    # a job that catches up with a missed rollout.
    current_generation: str = ""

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
