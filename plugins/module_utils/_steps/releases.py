"""What a server has served and can return to: the node as we found it, and the last few that passed smoke."""

from __future__ import annotations

from typing import Any, Dict

from .._base.errors import Refusal
from .._base.store import Store

KEPT = 5

# generation; sets (its patches, as `Patcher.stored` gives them); launch (None where nothing served); probe; smoke
Release = Dict[str, Any]


def _same(one: Release, other: Release) -> bool:
    return (one["generation"], one["launch"]) == (other["generation"], other["launch"])


class Releases:
    def __init__(self, store: Store) -> None:
        self.store = store

    def _load(self) -> dict[str, Any]:
        return self.store.load("releases")

    def last_good(self) -> Release:
        """Empty on a node that no rollout has touched."""
        return dict(self._load().get("good", [{}])[-1])

    def begin(self, zero: Release, found: Release) -> None:
        self.store.save("releases", {"zero": zero, "good": [found]})

    def mark_undo(self) -> None:
        """A rollout means to change this node, so `previous` is what it serves now."""
        self.store.save("releases", {**self._load(), "undo": self.last_good()})

    def promote(self, release: Release) -> None:
        document = self._load()
        others = [each for each in document["good"] if not _same(each, release)]
        self.store.save("releases", {**document, "good": [*others, release][-KEPT:]})

    def target(self, name: str, rollback_to: str) -> Release:
        """The release that `last_good` or `rollback` stands for."""
        document = self._load()
        if not document:
            raise Refusal("No rollout has touched this node. To remove patches, set bi100_patch_state=absent.")
        if name == "last_good":
            return self.last_good()
        if rollback_to == "previous":
            return dict(document.get("undo") or self.last_good())
        kept = {each["generation"]: each for each in (*document["good"], document["zero"])}
        if rollback_to not in kept:
            raise Refusal(f"This node hasn't kept generation {rollback_to}. It has: previous, {', '.join(kept)}.")
        return dict(kept[rollback_to])
