"""Why the chosen kernels serve: a cause for programs, and the figures for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import settings
from .catalog import Kernel
from .verdict import MARGIN, Cause, Verdict, Verdicts

Rankings = dict[str, list[Kernel]]  # by class of shape: the winner, then those that take a call that it declines


class Comparison(NamedTuple):
    """The winner's time and a rival's, on the same shape."""

    rival: Kernel
    winner_ms: float
    rival_ms: float

    @property
    def won(self) -> bool:
        return self.winner_ms <= self.rival_ms


@dataclass(frozen=True)
class Explanation:
    cause: Cause  # why Triton serves, or why it doesn't
    remarks: Sequence[str]
    elsewhere: Mapping[str, str]  # the classes of shape that another kernel serves, and its name
    faults: Mapping[str, Verdict]  # by kernel

    @property
    def reason(self) -> str:
        clauses = list(self.remarks)
        clauses += [f"{kernel} serves {shape_class} shapes" for shape_class, kernel in self.elsewhere.items()]
        clauses += [f"{kernel}: {found}" for kernel, found in self.faults.items()]
        return "; ".join(clauses) or "bi100_prefill_kernels names no Triton kernel"

    def details(self) -> dict[str, object]:
        """Return the parts of the reason, for a report to put in its own words."""
        faults = [
            {"kernel": kernel, "verdict": found.verdict, "reason": found.reason}
            for kernel, found in self.faults.items()
        ]
        return {"remarks": list(self.remarks), "elsewhere": dict(self.elsewhere), "faults": faults}


def headline_kernel(rankings: Rankings) -> Kernel:
    """Return the kernel to name in a report: Triton's if it serves any class, and else that of long prefills."""
    winners = [ranking[0] for ranking in rankings.values()]
    return next((kernel for kernel in winners if kernel.path == "triton"), winners[0])


def explain(
    rankings: Rankings, rivals: Sequence[Kernel], unrepeatable: Sequence[Kernel], verdicts: Verdicts
) -> Explanation:
    """Explain the rankings. The `unrepeatable` kernels are right, but lost for what the prefix cache does to them."""
    winner = headline_kernel(rankings)
    shape_class = next(name for name, ranking in rankings.items() if ranking[0] == winner)
    comparisons = _comparisons(winner, shape_class, verdicts)
    closest = _closest_rival(winner, [each for each in comparisons if each.rival in rivals])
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


def _comparisons(winner: Kernel, shape_class: str, verdicts: Verdicts) -> list[Comparison]:
    """Compare the winner with every other kernel that was timed on this class, the fastest first."""
    timed = [kernel for kernel, found in verdicts.items() if shape_class in found.timings]
    if winner not in timed:
        return []
    found = [_compare(winner, rival, shape_class, verdicts) for rival in timed if rival != winner]
    return sorted(found, key=lambda each: each.rival_ms / each.winner_ms)


def _compare(winner: Kernel, rival: Kernel, shape_class: str, verdicts: Verdicts) -> Comparison:
    """Take the times of their duel, or else those of their trials on the largest shape that both ran."""
    contest = next(iter(verdicts.values())).contest
    for duel in contest.duels if contest else ():
        if duel.shape_class == shape_class and duel.ms.keys() == {winner.name, rival.name}:
            return Comparison(rival, duel.ms[winner.name], duel.ms[rival.name])
    ours, theirs = verdicts[winner], verdicts[rival]
    shared = list(zip(ours.launches.get(shape_class, ()), theirs.launches.get(shape_class, ()), strict=False))
    if shared:
        return Comparison(rival, *shared[-1])
    return Comparison(rival, ours.timings[shape_class], theirs.timings[shape_class])


def _closest_rival(winner: Kernel, comparisons: Sequence[Comparison]) -> Comparison | None:
    """Return the best of the other path if there is one, and else the runner-up."""
    other_path = [each for each in comparisons if each.rival.path != winner.path]
    return next(iter(other_path or comparisons), None)


def _outcome(winner: Kernel, closest: Comparison) -> str:
    times = f"{_ms(closest.winner_ms)} against {_ms(closest.rival_ms)} for {closest.rival.name}"
    if closest.won:
        return f"{winner.name} is faster: {times}"
    return f"{winner.name} stays: {times}, which wasn't {MARGIN} times as fast beyond the noise"


def _against_the_site(winner: Kernel, comparisons: Sequence[Comparison]) -> list[str]:
    """Say how ours compares with the site's kernels, or the site's with the best of ours."""
    if winner.is_sites:
        shown = [each for each in comparisons if not each.rival.is_sites][:1]
    else:
        shown = [each for each in comparisons if each.rival.is_sites]
    return [
        f"{winner.name} is {each.rival_ms / each.winner_ms:.3g} times as fast as {each.rival.name}" for each in shown
    ]


def _why_triton_is_no_rival(verdicts: Verdicts, unrepeatable: Sequence[Kernel]) -> Cause:
    """Return the gravest cause among our Triton kernels. Cause lists them in that order."""
    causes = set()
    for kernel, found in verdicts.items():
        if kernel.path == "triton":
            causes.add(Cause.UNREPEATABLE if kernel in unrepeatable else found.cause or found.verdict)
    if not causes:
        return Cause.NOT_NAMED
    return next((cause for cause in Cause if cause in causes), Cause.SLOWER)


def _faults(verdicts: Verdicts) -> dict[str, Verdict]:
    """Return what kept kernels from serving, Triton's first. Other tiles are named only if they were launched."""
    faults = {}
    seen_modules = set()
    for kernel in sorted(verdicts, key=lambda kernel: kernel.path != "triton"):
        found = verdicts[kernel]
        is_variant = kernel.module in seen_modules and not kernel.is_sites
        seen_modules.add(kernel.module)
        if found.is_ok or (kernel.is_last_resort and found.verdict == "not_tried"):
            continue
        if is_variant and found.verdict in ("not_tried", "unavailable"):
            continue
        faults[kernel.name] = found
    return faults


def _ms(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"
