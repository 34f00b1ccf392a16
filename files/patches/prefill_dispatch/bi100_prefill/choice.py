"""From verdicts to the kernel that serves each class of shape, and why. The probe and the dispatchers share this."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from . import settings
from .batch import Geometry
from .card import Card
from .catalog import Kernel

RISKY = "set bi100_probe_risky_kernels to try it on this card"
RISKY_FAMILIES = {"triton": "Triton", "fused": "fused attention"}
PREFILL_CLASSES = ("long", "cold", "short", "many")


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str = ""
    timings: Mapping[str, float] = field(default_factory=dict)  # milliseconds by class, scaled to its largest shape
    launches: Mapping[str, Sequence[float]] = field(default_factory=dict)  # as measured, on growing shapes
    pairs: Mapping[str, float] = field(default_factory=dict)  # of query and key, in each class's largest shape

    @classmethod
    def from_record(cls, record: Mapping) -> Verdict:
        timings = {name: float(ms) for name, ms in (record.get("timings") or {}).items()}
        launches, pairs = record.get("launches") or {}, record.get("pairs") or {}
        return cls(record["verdict"], record.get("reason") or "", timings, launches, pairs)

    def __str__(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict


Verdicts = Mapping[Kernel, Verdict]


@dataclass(frozen=True)
class Choice:
    rankings: dict[str, list[Kernel]]  # by class of shape: the winner, then those that take a call that it declines
    reason: str

    @property
    def kernel(self) -> Kernel:
        """The one to name in a report: that of the longest prefills on this path."""
        return max((ranking[0] for ranking in self.rankings.values()), key=lambda kernel: kernel.path == "triton")

    @property
    def path(self) -> str:
        return self.kernel.path


def ruled_out(kernel: Kernel, geometry: Geometry) -> Verdict | None:
    """The verdict on a kernel that can't serve, whatever a probe would find."""
    if kernel.is_sites and not (kernel.decodes or "site" in settings.KERNELS or _is_the_sites_fallback(kernel)):
        return Verdict("not_tried", "bi100_prefill_kernels leaves it out")
    if kernel.family == "triton" and settings.POLICY == "fallback":
        return Verdict("not_tried", _reaching(kernel) + "bi100_prefill_policy is fallback")
    if obstacle := kernel.obstacle(geometry):
        return Verdict("unavailable", obstacle)
    return None


def risk(kernel: Kernel, card: Card) -> str | None:
    """What to tell the operator, where the kernel may hang the card."""
    return _reaching(kernel) + RISKY if card.wedges and kernel.family in RISKY_FAMILIES else None


def _reaching(kernel: Kernel) -> str:
    return f"it reaches {RISKY_FAMILIES[kernel.family]}; " if kernel.is_sites else ""


def _is_the_sites_fallback(kernel: Kernel) -> bool:
    return kernel.name == "site" and settings.FALLBACK == "site"


def choose(verdicts: Verdicts, barred: Verdicts) -> Choice:
    """The first verdict is the last resort's. `barred` holds kernels that failed while serving."""
    verdicts = {**verdicts, **{kernel: found for kernel, found in barred.items() if kernel in verdicts}}
    last_resort = next(iter(verdicts))
    classes = ("decode",) if last_resort.decodes else PREFILL_CLASSES
    rivals = _rivals(verdicts, barred)

    def ranking(name: str) -> list[Kernel]:
        # Where kernels were too slow to be timed on a class, the long prefills decide.
        ranked = sorted(rivals, key=lambda kernel: [_time(verdicts[kernel], each) for each in (name, classes[0])])
        return list(dict.fromkeys([*ranked, last_resort]))

    rankings = {name: ranking(name) for name in classes}
    return Choice(rankings, _reason(rankings, rivals, verdicts))


def _rivals(verdicts: Verdicts, barred: Verdicts) -> list[Kernel]:
    """The kernels among which speed decides. A hang, or a failure while serving, rules out a whole family."""
    last_resort, *others = verdicts
    closed = {kernel.family for kernel, found in verdicts.items() if kernel in barred or found.verdict == "hung"}
    proven = [kernel for kernel in others if verdicts[kernel].verdict == "ok" and kernel.family not in closed]
    triton = [kernel for kernel in proven if kernel.path == "triton"]
    if triton and settings.POLICY == "triton":
        return triton
    if any(map(_is_the_sites_fallback, proven)):
        return proven
    # Until a probe has run, what the site was serving with goes on.
    for kernel in others:
        waits = kernel.family == "site" and verdicts[kernel].reason.startswith("no verdict")
        if waits and (verdicts[last_resort].verdict == "not_tried" or _is_the_sites_fallback(kernel)):
            return [kernel, *proven]
    listed = [kernel for kernel in proven if not kernel.is_sites or "site" in settings.KERNELS]
    return proven if listed and "safe" not in settings.KERNELS else [last_resort, *proven]


def _time(verdict: Verdict, shape_class: str) -> float:
    return verdict.timings.get(shape_class, math.inf)


def _reason(rankings: dict[str, list[Kernel]], rivals: list[Kernel], verdicts: Verdicts) -> str:
    best = Choice(rankings, "").kernel
    name = next(name for name, ranking in rankings.items() if ranking[0] == best)
    timed = [kernel for kernel in rankings[name] if kernel != best and name in verdicts[kernel].timings]
    beaten = [kernel for kernel in timed if kernel in rivals]
    notes = []
    if best.path == "triton" and all(kernel.path == "triton" for kernel in rivals):
        notes.append(f"{best.name}: ok, and bi100_prefill_policy is {settings.POLICY}")
    elif beaten:
        other = min(beaten, key=lambda kernel: kernel.path == best.path)  # the best of the other path, if there is one
        ours, theirs = _compared(verdicts[best], verdicts[other], name)
        notes.append(f"faster: {_ms(ours)} against {_ms(theirs)} for {other.name}")
    elif best.is_sites and verdicts[best].verdict != "ok":
        notes.append(f"{best.name} goes on serving until a probe has judged it")
    if name in verdicts[best].timings:
        sites = [kernel for kernel, found in verdicts.items() if kernel.is_sites and name in found.timings]
        for other in [kernel for kernel in timed if not kernel.is_sites][:1] if best.is_sites else sites:
            ours, theirs = _compared(verdicts[best], verdicts[other], name)
            notes.append(f"{best.name} is {theirs / ours:.3g} times as fast as {other.name}")
    notes += [f"{ranking[0].name} serves {name} shapes" for name, ranking in rankings.items() if ranking[0] != best]
    notes += _failures(verdicts)
    return "; ".join(notes) or "bi100_prefill_kernels names no Triton kernel"


def _compared(winner: Verdict, loser: Verdict, name: str) -> tuple[float, float]:
    """Their times on the largest shape that both ran. If that belies the timings, which are scaled, then those."""
    shared = list(zip(winner.launches.get(name, ()), loser.launches.get(name, ()), strict=False))
    scaled = _time(winner, name), _time(loser, name)
    return shared[-1] if shared and (shared[-1][0] < shared[-1][1]) == (scaled[0] < scaled[1]) else scaled


def _failures(verdicts: Verdicts) -> list[str]:
    """What kept kernels from serving, Triton's first. A kernel's other tiles are named only if they were launched."""
    notes, seen = [], set()
    for kernel, found in sorted(verdicts.items(), key=lambda item: item[0].path != "triton"):
        is_variant = kernel.module in seen and not kernel.is_sites
        if found.verdict == "not_tried":
            telling = not is_variant and not kernel.is_last_resort
        else:
            telling = found.verdict != "ok" and not (is_variant and found.verdict == "unavailable")
        if telling:
            notes.append(f"{kernel.name}: {found}")
        seen.add(kernel.module)
    return notes


def _ms(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"
