"""Time correct kernels against each other, to decide which one serves.

Changing the kernel changes the model's answers slightly. So the kernel that serves now, the holder, keeps its place
unless a challenger is clearly faster.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from . import settings
from .catalog import Kernel
from .choice import fastest_first, shape_classes
from .verdict import MARGIN, Cause, Contest, Duel, Verdicts

# A challenger wins once this many of its launches are each MARGIN times as fast as the holder's fastest launch. Noise
# only makes launches slower, so a challenger can win by luck only if every launch of the holder is slowed.
CONVINCING = 5
# A challenger loses after this many turns if its best time is worse than the holder's. After twice as many, it loses
# unless its best time is better by MARGIN.
LEAST_TURNS = 3
MOST_TURNS = 25
MOST_MS = 4000


@dataclass
class Turns:
    """The times of a holder and a challenger that are launched alternately, in milliseconds."""

    holder: list[float] = field(default_factory=list)
    challenger: list[float] = field(default_factory=list)

    @property
    def challenger_wins(self) -> bool:
        """Whether enough of the challenger's launches have beaten the holder's best by the margin."""
        winning_launches = [ms for ms in self.challenger if ms * MARGIN <= min(self.holder)]
        return len(winning_launches) >= CONVINCING

    @property
    def decided(self) -> bool:
        """Whether to stop: the challenger has won, it has no chance, or the turns or the time are used up."""
        count = len(self.challenger)
        if count < LEAST_TURNS:
            return False
        needed_lead = MARGIN if count >= 2 * LEAST_TURNS else 1
        has_no_chance = min(self.challenger) * needed_lead > min(self.holder)
        if self.challenger_wins or has_no_chance:
            return True
        out_of_time = sum(self.holder) + sum(self.challenger) > MOST_MS
        return count >= MOST_TURNS or (count >= CONVINCING and out_of_time)


def take_turns(time_holder: Callable[[], float], time_challenger: Callable[[], float]) -> Turns:
    """Time the holder and the challenger alternately, until their duel is decided."""
    turns = Turns()
    while not turns.decided:
        turns.holder.append(time_holder())
        turns.challenger.append(time_challenger())
    return turns


def entrants(identities: Mapping[Kernel, str], verdicts: Verdicts, conditions: object) -> str:
    """Return a hash of what a contest depends on: the kernels, their verdicts, the settings and `conditions`.

    A stored contest is reused while this stays the same. Timings are left out, so that noise can't cause a new one.
    """
    kernels = []
    for kernel, verdict in verdicts.items():
        # Whether a kernel was skipped as hopelessly slow depends on timings, so that must not change the hash.
        outcome = "ok" if verdict.cause == Cause.HOPELESS else verdict.verdict
        kernels.append((kernel.name, identities[kernel], outcome))
    chosen_by = (settings.POLICY, sorted(settings.KERNELS), settings.FALLBACK)
    return hashlib.sha256(repr((kernels, chosen_by, conditions)).encode()).hexdigest()[:32]


def site_outputs(verdicts: Verdicts) -> dict[str, str]:
    """Return the checksums of what the site's kernels computed in their trials, by kernel and input.

    They reveal a change that the source doesn't show, such as one in an environment variable or a .so file.
    """
    return {
        f"{kernel.name}, {label}": checksum
        for kernel, verdict in verdicts.items()
        for label, checksum in verdict.outputs.items()
    }


def still_holds(contest: Contest, todays_entrants: str, verdicts: Verdicts, rivals: Sequence[Kernel]) -> bool:
    """Return whether a stored contest, from this node or another, can be reused.

    It can if it had the same entrants, the site's kernels still compute the same, and its winners may still serve.
    """
    if contest.entrants != todays_entrants:
        return False
    # Only inputs that both trials ran are compared, since a slow kernel's trial may stop at a different shape each
    # time.
    outputs = site_outputs(verdicts)
    same_outputs = all(outputs[label] == contest.outputs[label] for label in outputs.keys() & contest.outputs.keys())
    winners = {ranking[0] for ranking in contest.rankings.values()}
    return same_outputs and winners <= {kernel.name for kernel in rivals}


@dataclass
class Referee:
    """Holds a contest between the `rivals`.

    `duel` times a holder and a challenger on a class of shape, or returns None where they can't be compared.
    """

    verdicts: Verdicts
    rivals: Sequence[Kernel]
    serving: Mapping[str, str]  # by class, the name of the kernel that has served so far
    duel: Callable[[Kernel, Kernel, str], Turns | None]
    duels: list[Duel] = field(default_factory=list)

    def hold_contest(self, todays_entrants: str) -> Contest:
        """Find the winner of each class of shape, and return the contest.

        All rivals compete for the most important class. Only kernels that give the same bits as its winner compete for
        the others.
        """
        main_class, *other_classes = shape_classes(self.rivals[0])
        favourite = next((kernel for kernel in self.rivals if kernel.is_sites), self.rivals[0])
        champion = self._winner(main_class, self.rivals, default=favourite)
        winners = {main_class: champion}

        partners = [kernel for kernel in self.rivals if self._same_bits(kernel, champion)]
        for shape_class in other_classes:
            winners[shape_class] = self._winner(shape_class, partners, default=champion)

        rankings = {}
        for shape_class, winner in winners.items():
            others = [kernel for kernel in self.rivals if kernel != winner]
            ranking = [winner, *fastest_first(others, self.verdicts, shape_class)]
            rankings[shape_class] = [kernel.name for kernel in ranking]
        return Contest(todays_entrants, site_outputs(self.verdicts), rankings, self.duels)

    def _same_bits(self, kernel: Kernel, other: Kernel) -> bool:
        """Return whether two kernels gave identical bits for the last block of a prompt.

        Only such kernels may serve different classes side by side. One prompt falls into one class when it is new and
        into another when it is cached, and it should get the same answer both times.
        """
        if kernel == other:
            return True
        # A site's kernel sums in its own order, so an equal checksum would be luck.
        if kernel.is_sites or other.is_sites:
            return False
        tail = self.verdicts[kernel].tail
        return bool(tail) and tail == self.verdicts[other].tail

    def _winner(self, shape_class: str, kernels: Sequence[Kernel], default: Kernel) -> Kernel:
        """Return the kernel that holds a class once each of the others has challenged it.

        The first holder is the kernel that has served so far, or else `default`.
        """
        holder = next((kernel for kernel in kernels if kernel.name == self.serving.get(shape_class)), default)
        for challenger in [kernel for kernel in kernels if kernel != holder]:
            turns = self.duel(holder, challenger, shape_class)
            if turns is None:
                continue
            best = {holder.name: min(turns.holder), challenger.name: min(turns.challenger)}
            self.duels.append(Duel(shape_class, {name: round(ms, 4) for name, ms in best.items()}))
            if turns.challenger_wins:
                holder = challenger
        return holder
