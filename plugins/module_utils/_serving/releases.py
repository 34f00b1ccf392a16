"""The releases that a server can return to: the node as we first found it, and the last few that passed the gate."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .._base.past import Stamp
from .._base.settings import fill
from .._base.store import Store, fingerprint
from .._base.vocabulary import Goal
from .launch import Launch

KEPT = 5


@dataclass(frozen=True)
class Release:
    """One state of a server. Two releases are equal if their files and launches are.

    `generation` is the hash of the patched files. `sets`, `probe` and `smoke` are the stored records of its patches,
    its kernel probe and its gate, in the forms that those packages define.
    """

    generation: str
    launch: Launch | None  # None where nothing served
    sets: Sequence[Mapping[str, str]] = field(default=(), compare=False)
    probe: Mapping[str, Any] = field(default_factory=dict, compare=False)
    smoke: Mapping[str, Any] = field(default_factory=dict, compare=False)
    time: float = field(default=0, compare=False)
    # The ids of the rollouts that installed this release. An id is the same on every node of the rollout.
    rollouts: Sequence[str] = field(default=(), compare=False)

    @property
    def own_name(self) -> str:
        """A name made from the generation and the launch, for a release that has no rollout's id."""
        return f"{self.generation}-{fingerprint(self.launch and self.launch.dump())[:6]}"

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Release:
        return fill(cls, {**data, "launch": data["launch"] and Launch.load(data["launch"])})

    def dump(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if value or name != "rollouts"}
        return {**stored, "launch": self.launch and self.launch.dump()}


@dataclass(frozen=True)
class Releases:
    """The releases that a node keeps. Empty on a node that no rollout has touched."""

    zero: Release | None = None  # the node as we first found it
    good: Sequence[Release] = ()  # the releases that passed the gate, oldest first
    undo: Release | None = None  # what served before the last rollout that changed the node
    # That last rollout. If no release has its id, it may have planned to change the node without doing so.
    undo_of: Stamp | None = None
    attempt: Stamp | None = None  # a later rollout that plans to change the node, or is changing it

    @classmethod
    def read(cls, store: Store) -> Releases:
        data = store.load("releases")
        single = {name: Release.load(data[name]) for name in ("zero", "undo") if data.get(name)}
        stamps = {name: fill(Stamp, data[name]) for name in ("undo_of", "attempt") if data.get(name)}
        good = [Release.load(stored) for stored in data.get("good", ())]
        return fill(cls, {"good": good, **single, **stamps})

    def write(self, store: Store) -> None:
        single = {name: release.dump() for name, release in (("zero", self.zero), ("undo", self.undo)) if release}
        stamps = {name: vars(stamp) for name, stamp in (("undo_of", self.undo_of), ("attempt", self.attempt)) if stamp}
        store.save("releases", {**single, **stamps, "good": [release.dump() for release in self.good]})

    @property
    def last_good(self) -> Release | None:
        return self.good[-1] if self.good else None

    @property
    def half_way(self) -> bool:
        """Whether a rollout has begun to change the node, and hasn't finished."""
        return bool(self.attempt and self.attempt.begun)

    def awaiting(self, rollout: Stamp) -> Releases:
        """Return these releases with `rollout` recorded as the one that plans to change the node."""
        return replace(self, attempt=replace(rollout, begun=self.half_way))

    def with_begun(self, begun: bool = True) -> Releases:
        """Return these releases with a note of whether the awaited rollout has begun to change the node."""
        return replace(self, attempt=self.attempt and replace(self.attempt, begun=begun))

    def turning_back(self) -> Releases:
        """Return these releases as they should be at the start of a rollback that the user asked for.

        The rollout that is being undone remains the last rollout, so that a second rollback changes nothing.
        """
        if self.half_way:
            return replace(self, undo=self.last_good, undo_of=self.attempt, attempt=None)
        return replace(self, attempt=None)

    def arrived(self, goal: Goal, release: Release) -> Releases:
        """Return these releases with `release`, which has passed the gate, as the last good one.

        This also updates what a rollback would return to. A rollout that leaves the node on the same release doesn't
        count as the node's last rollout.
        """
        if goal is Goal.INVENTORY:
            earlier = next((kept.rollouts for kept in self.good if kept == release), ())
            new = [self.attempt.rollout] if self.attempt and release != self.last_good else []
            rollouts = [rollout for rollout in earlier if rollout not in new] + new
            release = replace(release, rollouts=rollouts[-KEPT:])
        after = self.promoted(release)
        if goal is Goal.LAST_GOOD:
            return after.with_begun(False)
        if goal is Goal.ROLLBACK:
            return replace(after, undo=release)
        if release == self.last_good:
            return replace(after, attempt=None)
        return replace(after, undo=self.last_good, undo_of=self.attempt, attempt=None)

    def promoted(self, release: Release) -> Releases:
        """Return these releases with `release` as the last good one."""
        others = [kept for kept in self.good if kept != release]
        return replace(self, good=[*others, release][-KEPT:])

    def target(self, goal: Goal, rollback_to: str) -> Release:
        """Return the release to go back to: the last good one, or for a rollback the one that `rollback_to` names."""
        if not (self.zero and self.last_good):
            raise Refusal("No rollout has touched this node. To remove patches, set bi100_patch_state=absent.")
        if goal is Goal.LAST_GOOD:
            return self.last_good
        if rollback_to == "previous":
            return self.last_good if self.half_way or not self.undo else self.undo
        named = {}
        for release in (*self.good, self.zero):
            for name in (release.generation, release.own_name, *release.rollouts):
                named[name] = release
        if rollback_to not in named:
            raise Refusal(
                f"This node hasn't kept a release or generation {rollback_to}. It has: previous, "
                f"{', '.join(self.by_name())}. history.yml shows what they hold, and --limit leaves a node out."
            )
        return named[rollback_to]

    def by_name(self) -> dict[str, Release]:
        """Return the releases, newest first, each under a name that `target` takes."""
        later = [release for release in self.good if release != self.zero]
        named = {}
        for release in sorted(later, key=lambda release: -release.time):
            name = release.rollouts[-1] if release.rollouts else release.own_name
            named[name] = release
        if self.zero:
            named[self.zero.generation] = self.zero
        return named
