"""From verdicts to the kernel that serves each class of shape, and why. The probe and the dispatcher share this."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from . import settings
from .batch import SHAPE_CLASSES, Geometry
from .card import Card
from .catalog import SAFE, SITE, Kernel

RISKY = "set bi100_probe_risky_kernels to try it on this card"


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str = ""
    timings: Mapping[str, float] = field(default_factory=dict)  # milliseconds by class, scaled to its largest shape
    launches: Mapping[str, Sequence[float]] = field(default_factory=dict)  # as measured, on growing shapes

    @classmethod
    def from_record(cls, record: Mapping) -> Verdict:
        timings = {name: float(ms) for name, ms in (record.get("timings") or {}).items()}
        return cls(record["verdict"], record.get("reason") or "", timings, record.get("launches") or {})

    def __str__(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict


@dataclass(frozen=True)
class Choice:
    kernels: dict[str, Kernel]  # by class of shape
    reason: str

    @property
    def kernel(self) -> Kernel:
        """The one to name in a report: that of the longest prefills on this path."""
        return max(self.kernels.values(), key=lambda kernel: kernel.family == "triton")

    @property
    def path(self) -> str:
        return "triton" if self.kernel.family == "triton" else "fallback"


def ruled_out(kernel: Kernel, geometry: Geometry) -> Verdict | None:
    """The verdict on a kernel that can't serve, whatever a probe would find."""
    if kernel.family == "triton" and settings.POLICY == "fallback":
        return Verdict("not_tried", "bi100_prefill_policy is fallback")
    if obstacle := kernel.obstacle(geometry):
        return Verdict("unavailable", obstacle)
    return None


def is_risky(kernel: Kernel, card: Card) -> bool:
    return card.wedges and kernel.family != "torch"


def choose(verdicts: Mapping[Kernel, Verdict], barred: Mapping[Kernel, Verdict]) -> Choice:
    """`barred` holds kernels that failed while serving. Like a hang, that rules out their whole family."""
    verdicts = {**verdicts, **barred}
    closed = {kernel.family for kernel, found in verdicts.items() if kernel in barred or found.verdict == "hung"}
    site_serves = SITE in verdicts and verdicts[SITE].verdict in ("ok", "not_tried")
    fallback = SITE if site_serves else SAFE
    proven = [
        kernel
        for kernel, found in verdicts.items()
        if found.verdict == "ok" and kernel.family != "torch" and kernel.family not in closed
    ]
    triton = [kernel for kernel in proven if kernel.family == "triton"]
    if triton and settings.POLICY == "triton":
        rivals = triton
    elif site_serves or "safe" in settings.KERNELS or not proven:
        rivals = [fallback, *proven]
    else:
        rivals = proven

    def time(kernel: Kernel, shape_class: str) -> float:
        return verdicts[kernel].timings.get(shape_class, math.inf)

    # Where kernels were too slow to be timed on a class, the long prefills decide.
    kernels = {
        name: min(rivals, key=lambda kernel: (time(kernel, name), time(kernel, "long"))) for name in SHAPE_CLASSES
    }
    best = Choice(kernels, "").kernel
    others = [kernel for kernel in rivals if (kernel.family == "triton") != (best.family == "triton")]
    notes = []
    if others:
        name = next(name for name in SHAPE_CLASSES if kernels[name] == best)
        other = min(others, key=lambda kernel: time(kernel, name))
        shared = zip(verdicts[best].launches.get(name, ()), verdicts[other].launches.get(name, ()), strict=False)
        ours, theirs = [(time(best, name), time(other, name)), *(pair for pair in shared if pair[0] < pair[1])][-1]
        notes.append(f"faster: {_ms(ours)} against {_ms(theirs)} for {other.name}")
    elif best.family == "triton":
        notes.append(f"{best.name}: ok, and bi100_prefill_policy is {settings.POLICY}")
    notes += [f"{kernel.name} serves {name} shapes" for name, kernel in kernels.items() if kernel != best]
    notes += _failures(verdicts)
    return Choice(kernels, "; ".join(notes) or "bi100_prefill_kernels names no Triton kernel")


def _failures(verdicts: Mapping[Kernel, Verdict]) -> list[str]:
    """What kept kernels from serving, Triton's first. A kernel's other tiles are named only if they were launched."""
    notes, seen = [], set()
    for kernel, found in sorted(verdicts.items(), key=lambda item: item[0].family != "triton"):
        if found.verdict == "not_tried":
            telling = kernel.module not in seen and kernel.family != "torch"
        else:
            telling = found.verdict != "ok" and (kernel.module not in seen or found.verdict != "unavailable")
        if telling:
            notes.append(f"{kernel.name}: {found}")
        seen.add(kernel.module)
    return notes


def _ms(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"
