"""Explain why the chosen kernels serve, with a `Cause` for programs and with sentences for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import settings
from .catalog import Kernel
from .verdict import MARGIN, Cause, Verdict, Verdicts

Rankings = dict[str, list[Kernel]]  # by class of shape: the winner, then those that take a call that it declines


class RivalTimes(NamedTuple):
    """The winner's time and a rival's, on the same shape."""

    rival: Kernel
    winner_ms: float
    rival_ms: float

    @property
    def won(self) -> bool:
        return self.winner_ms <= self.rival_ms

    @property
    def speedup(self) -> float:
        """How many times as fast as the rival the winner is."""
        return self.rival_ms / self.winner_ms


@dataclass(frozen=True)
class Explanation:
    """Why the winner serves, which kernels serve other classes of shape, and what is wrong with the rest."""

    cause: Cause  # why Triton serves, or why it doesn't
    remarks: Sequence[str]
    elsewhere: Mapping[str, str]  # the classes of shape that another kernel serves, and its name
    faults: Mapping[str, Verdict]  # by kernel

    @property
    def reason(self) -> str:
        clauses = list(self.remarks)
        clauses += [f"{kernel} serves {shape_class} shapes" for shape_class, kernel in self.elsewhere.items()]
        clauses += [f"{kernel}: {verdict}" for kernel, verdict in self.faults.items()]
        return "; ".join(clauses) or "bi100_prefill_kernels names no Triton kernel"

    def details(self) -> dict[str, object]:
        """Return the parts of the reason, for a report to put in its own words."""
        faults = [
            {"kernel": kernel, "verdict": verdict.verdict, "reason": verdict.reason}
            for kernel, verdict in self.faults.items()
        ]
        return {"remarks": list(self.remarks), "elsewhere": dict(self.elsewhere), "faults": faults}


def headline_kernel(rankings: Rankings) -> Kernel:
    """Return the one kernel that a report names: a Triton winner of any class, or else the first class's winner."""
    winners = [ranking[0] for ranking in rankings.values()]
    return next((kernel for kernel in winners if kernel.path == "triton"), winners[0])


def explain(
    rankings: Rankings, rivals: Sequence[Kernel], unrepeatable: Sequence[Kernel], verdicts: Verdicts
) -> Explanation:
    """Return the explanation of the rankings.

    The `unrepeatable` kernels are correct, but were left out because a hit in the prefix cache changes their output.
    """
    winner = headline_kernel(rankings)
    shape_class = next(name for name, ranking in rankings.items() if ranking[0] == winner)
    comparisons = _comparisons(winner, shape_class, verdicts)
    closest = _closest_rival(winner, [comparison for comparison in comparisons if comparison.rival in rivals])
    by_policy = all(kernel.path == "triton" for kernel in rivals)

    remarks = []
    if by_policy:
        remarks.append(f"{winner.name}: ok, and bi100_prefill_policy is {settings.POLICY}")
    elif closest:
        remarks.append(_outcome(winner, closest))
    elif winner.is_sites and not verdicts[winner].is_ok:
        remarks.append(f"{winner.name} goes on serving until a probe has judged it")
    remarks += _against_the_site(winner, comparisons)
    remarks += [f"{kernel.name} is left out, since a cached prompt changes its output" for kernel in unrepeatable]

    if by_policy:
        cause = Cause.POLICY
    elif winner.path == "triton":
        cause = Cause.FASTER if closest and closest.won else Cause.STAYS
    elif closest and closest.rival.path == "triton":
        cause = Cause.SLOWER if closest.won else Cause.TOO_CLOSE
    else:
        cause = _why_triton_is_no_rival(verdicts, unrepeatable)
    elsewhere = {name: ranking[0].name for name, ranking in rankings.items() if ranking[0] != winner}
    return Explanation(cause, remarks, elsewhere, _faults(verdicts))


def _comparisons(winner: Kernel, shape_class: str, verdicts: Verdicts) -> list[RivalTimes]:
    """Compare the winner with every other kernel that was timed on this class, the fastest first."""
    timed = [kernel for kernel, verdict in verdicts.items() if shape_class in verdict.timings]
    if winner not in timed:
        return []
    comparisons = [_compare(winner, rival, shape_class, verdicts) for rival in timed if rival != winner]
    return sorted(comparisons, key=lambda comparison: comparison.speedup)


def _compare(winner: Kernel, rival: Kernel, shape_class: str, verdicts: Verdicts) -> RivalTimes:
    """Return the winner's time and a rival's: from their duel, or else from the largest shape that both ran."""
    contest = next(iter(verdicts.values())).contest
    duels = contest.duels if contest else ()
    for duel in duels:
        if duel.shape_class == shape_class and duel.ms.keys() == {winner.name, rival.name}:
            return RivalTimes(rival, duel.ms[winner.name], duel.ms[rival.name])
    ours = verdicts[winner]
    theirs = verdicts[rival]
    shared = list(zip(ours.launches.get(shape_class, ()), theirs.launches.get(shape_class, ()), strict=False))
    if shared:
        return RivalTimes(rival, *shared[-1])
    return RivalTimes(rival, ours.timings[shape_class], theirs.timings[shape_class])


def _closest_rival(winner: Kernel, comparisons: Sequence[RivalTimes]) -> RivalTimes | None:
    """Return the comparison that best explains the choice between Triton and the fallback.

    That is with the fastest rival on the other side of that choice, or if there is none, with the fastest rival of all.
    """
    other_path = [comparison for comparison in comparisons if comparison.rival.path != winner.path]
    return next(iter(other_path or comparisons), None)


def _outcome(winner: Kernel, closest: RivalTimes) -> str:
    """Say whether the winner was faster than its closest rival or only keeps its place, with both times."""
    times = f"{_ms(closest.winner_ms)} against {_ms(closest.rival_ms)} for {closest.rival.name}"
    if closest.won:
        return f"{winner.name} is faster: {times}"
    return f"{winner.name} stays: {times}, which wasn't {MARGIN} times as fast beyond the noise"


def _against_the_site(winner: Kernel, comparisons: Sequence[RivalTimes]) -> list[str]:
    """Return sentences that compare the winner's speed with the site's kernels.

    If the winner is the site's, it is compared with our fastest kernel instead.
    """
    if winner.is_sites:
        shown = [comparison for comparison in comparisons if not comparison.rival.is_sites][:1]
    else:
        shown = [comparison for comparison in comparisons if comparison.rival.is_sites]
    return [
        f"{winner.name} is {comparison.speedup:.3g} times as fast as {comparison.rival.name}" for comparison in shown
    ]


def _why_triton_is_no_rival(verdicts: Verdicts, unrepeatable: Sequence[Kernel]) -> Cause:
    """Return why none of our Triton kernels took part in the contest.

    If they have different causes, the one that `Cause` lists first is returned, which is the most serious.
    """
    causes = set()
    for kernel, verdict in verdicts.items():
        if kernel.path == "triton":
            causes.add(Cause.UNREPEATABLE if kernel in unrepeatable else verdict.cause or verdict.verdict)
    if not causes:
        return Cause.NOT_NAMED
    return next((cause for cause in Cause if cause in causes), Cause.SLOWER)


def _faults(verdicts: Verdicts) -> dict[str, Verdict]:
    """Return the verdicts of the kernels that didn't pass, by name, with Triton's first.

    A kernel's further sizes of tile are listed only if they were launched, or they would repeat the first one's reason.
    """
    faults = {}
    seen_modules = set()
    for kernel in sorted(verdicts, key=lambda kernel: kernel.path != "triton"):
        verdict = verdicts[kernel]
        is_variant = kernel.module in seen_modules and not kernel.is_sites
        seen_modules.add(kernel.module)
        if verdict.is_ok or (kernel.is_last_resort and verdict.verdict == "not_tried"):
            continue
        if is_variant and verdict.verdict in ("not_tried", "unavailable"):
            continue
        faults[kernel.name] = verdict
    return faults


def _ms(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"
