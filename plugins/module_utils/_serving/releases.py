"""What a server has served and can return to: the node as we found it, and the last few that passed smoke."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .._base.settings import fill
from .._base.store import Store
from .launch import Launch

KEPT = 5


@dataclass(frozen=True)
class Release:
    """Files and launch tell two apart. `sets`, `probe` and `smoke` are as their owners dump them."""

    generation: str
    launch: Launch | None  # None where nothing served
    sets: Sequence[Mapping[str, str]] = field(default=(), compare=False)
    probe: Mapping[str, Any] = field(default_factory=dict, compare=False)
    smoke: Mapping[str, Any] = field(default_factory=dict, compare=False)
    time: float = field(default=0, compare=False)

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Release:
        return fill(cls, {**data, "launch": data["launch"] and Launch.load(data["launch"])})

    def dump(self) -> dict[str, Any]:
        return {**vars(self), "launch": self.launch and self.launch.dump()}


@dataclass(frozen=True)
class Releases:
    """Empty on a node that no rollout has touched."""

    zero: Release | None = None
    good: Sequence[Release] = ()
    undo: Release | None = None  # what served before the last rollout that meant to change the node

    @classmethod
    def read(cls, store: Store) -> Releases:
        data = store.load("releases")
        single = {name: Release.load(data[name]) for name in ("zero", "undo") if data.get(name)}
        return cls(good=[*map(Release.load, data.get("good", ()))], **single)

    def write(self, store: Store) -> None:
        single = {name: each.dump() for name, each in (("zero", self.zero), ("undo", self.undo)) if each}
        store.save("releases", {**single, "good": [each.dump() for each in self.good]})

    @property
    def last_good(self) -> Release | None:
        return self.good[-1] if self.good else None

    def promoted(self, release: Release) -> Releases:
        return replace(self, good=[*(each for each in self.good if each != release), release][-KEPT:])

    def target(self, name: str, rollback_to: str) -> Release:
        """The release that `last_good` or `rollback` stands for."""
        if not (self.zero and self.last_good):
            raise Refusal("No rollout has touched this node. To remove patches, set bi100_patch_state=absent.")
        if name == "last_good":
            return self.last_good
        if rollback_to == "previous":
            return self.undo or self.last_good
        kept = {each.generation: each for each in (*self.good, self.zero)}
        if rollback_to not in kept:
            raise Refusal(f"This node hasn't kept generation {rollback_to}. It has: previous, {', '.join(kept)}.")
        return kept[rollback_to]
