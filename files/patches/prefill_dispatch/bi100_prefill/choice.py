"""Decide from the verdicts which kernel serves each class of shape.

The probe and the dispatchers both use this, so that they reach the same choice. `barred` always means the kernels that
failed in a live server, each with a verdict that says how.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from . import settings
from .batch import Geometry
from .card import Card
from .catalog import Kernel
from .explanation import Explanation, Rankings, explain, headline_kernel
from .verdict import Cause, Verdict, Verdicts

# The families whose kernels may hang a BI-V100, each with its name in messages.
RISKY_FAMILIES = {"triton": "Triton", "fused": "fused attention"}
PREFILL_CLASSES = ("long", "cold", "short", "many")


@dataclass(frozen=True)
class Choice:
    """The kernels that serve each class of shape, and why."""

    rankings: Rankings
    explanation: Explanation

    @property
    def kernel(self) -> Kernel:
        return headline_kernel(self.rankings)

    @property
    def path(self) -> str:
        return self.kernel.path

    @property
    def cause(self) -> Cause:
        return self.explanation.cause

    @property
    def reason(self) -> str:
        return self.explanation.reason

    def summary(self) -> dict[str, object]:
        """Return the fields that the evidence and the probe's last event share."""
        return {
            "path": self.path,
            "kernel": self.kernel.name,
            "cause": self.cause,
            "reason": self.reason,
            "details": self.explanation.details(),
        }


def ruled_out(kernel: Kernel, geometry: Geometry) -> Verdict | None:
    """Return a verdict if the settings or the geometry exclude the kernel, so that no probe is needed. Else None."""
    is_sites_prefill = kernel.is_sites and not kernel.decodes
    if is_sites_prefill and "site" not in settings.KERNELS and not _is_the_sites_fallback(kernel):
        return Verdict("not_tried", "bi100_prefill_kernels leaves it out")
    if kernel.family == "triton" and settings.POLICY == "fallback":
        return Verdict("not_tried", _risk_prefix(kernel) + "bi100_prefill_policy is fallback", cause=Cause.SWITCHED_OFF)
    if obstacle := kernel.obstacle(geometry):
        return Verdict("unavailable", obstacle)
    return None


def without_consent(kernel: Kernel, card: Card) -> Verdict | None:
    """Return the verdict for a kernel that could hang this card until a reboot, or None if there is no such risk.

    It applies unless the operator has set bi100_probe_risky_kernels, which the caller checks.
    """
    if not card.wedges or kernel.family not in RISKY_FAMILIES:
        return None
    advice = "set bi100_probe_risky_kernels to try it on this card"
    return Verdict("not_tried", _risk_prefix(kernel) + advice, cause=Cause.NO_CONSENT)


def choose(verdicts: Verdicts, barred: Verdicts) -> Choice:
    """Rank the kernels that may serve, for each class of shape, and explain the result.

    The order is that of the probe's contest. Kernels that it didn't place follow by their own timings, and the last
    resort ends every ranking that doesn't have it yet.
    """
    verdicts = {kernel: barred.get(kernel, verdict) for kernel, verdict in verdicts.items()}
    last_resort = next(iter(verdicts))
    contest = verdicts[last_resort].contest
    allowed = rivals(verdicts, barred)
    rankings = {}
    for shape_class in shape_classes(last_resort):
        placed = contest.rankings.get(shape_class, ()) if contest else ()
        ranking = [kernel for name in placed for kernel in allowed if kernel.name == name]
        ranking += fastest_first(allowed, verdicts, shape_class)  # for those that no contest has placed
        rankings[shape_class] = list(dict.fromkeys([*ranking, last_resort]))
    unrepeatable = [kernel for kernel in _permitted(verdicts, barred) if kernel not in allowed]
    return Choice(rankings, explain(rankings, allowed, unrepeatable, verdicts))


def shape_classes(kernel: Kernel) -> Sequence[str]:
    """Return the classes of shape that a prefill or a decode kernel serves. The first is the most important."""
    return ("decode",) if kernel.decodes else PREFILL_CLASSES


def fastest_first(kernels: Sequence[Kernel], verdicts: Verdicts, shape_class: str) -> list[Kernel]:
    """Sort kernels by their timings for this class of shape.

    Those with no timing for it come last, in the order of their timings for long prefills.
    """

    def times(kernel: Kernel) -> list[float]:
        timings = verdicts[kernel].timings
        return [timings.get(shape_class, math.inf), timings.get("long", math.inf)]

    return sorted(kernels, key=times)


def rivals(verdicts: Verdicts, barred: Verdicts) -> list[Kernel]:
    """Return the kernels that compete on speed.

    A kernel is repeatable if it gives the same bits for a prompt with and without a hit in the prefix cache. If any is,
    our kernels that aren't are left out. The site's are left out for that only if it has a repeatable one too.
    """
    permitted = _permitted(verdicts, barred)
    repeatable = [kernel for kernel in permitted if verdicts[kernel].tail]
    if not repeatable:
        return permitted
    if any(kernel.is_sites for kernel in repeatable):
        return repeatable
    return [kernel for kernel in permitted if kernel in repeatable or kernel.is_sites]


def _permitted(verdicts: Verdicts, barred: Verdicts) -> list[Kernel]:
    """Return the kernels that their verdicts and the settings allow to serve.

    The last resort is among them, unless the settings prefer another that has passed, or the site's kernel is to keep
    serving until it is probed.
    """
    last_resort = next(iter(verdicts))
    proven = _proven(verdicts, barred)
    triton = [kernel for kernel in proven if kernel.path == "triton"]
    if triton and settings.POLICY == "triton":
        return triton
    if any(_is_the_sites_fallback(kernel) for kernel in proven):
        return proven
    if site := _site_awaiting_probe(verdicts):
        return [site, *proven]
    listed = [kernel for kernel in proven if not kernel.is_sites or "site" in settings.KERNELS]
    if listed and "safe" not in settings.KERNELS:
        return proven
    return [last_resort, *proven]


def _proven(verdicts: Verdicts, barred: Verdicts) -> list[Kernel]:
    """Return the kernels that a probe found right, except for the last resort.

    A kernel that hung, or failed while serving, takes its whole family out.
    """
    closed = {kernel.family for kernel, verdict in verdicts.items() if kernel in barred or verdict.verdict == "hung"}
    right = [kernel for kernel, verdict in verdicts.items() if verdict.is_ok and not kernel.is_last_resort]
    return [kernel for kernel in right if kernel.family not in closed]


def _site_awaiting_probe(verdicts: Verdicts) -> Kernel | None:
    """Return the site's kernel if it has no verdict yet and should keep serving until it has one. Else None.

    It should if no probe has run at all, or if the settings make it the fallback.
    """
    last_resort = next(iter(verdicts))
    nothing_probed = verdicts[last_resort].verdict == "not_tried"
    for kernel, verdict in verdicts.items():
        waits = kernel.family == "site" and verdict.cause == Cause.UNPROBED
        if waits and (nothing_probed or _is_the_sites_fallback(kernel)):
            return kernel
    return None


def _risk_prefix(kernel: Kernel) -> str:
    """Return a prefix such as "it reaches Triton; " for the reason why a site's function isn't tried.

    It is empty for our own kernels, whose names already say what they use.
    """
    return f"it reaches {RISKY_FAMILIES[kernel.family]}; " if kernel.is_sites else ""


def _is_the_sites_fallback(kernel: Kernel) -> bool:
    return kernel.name == "site" and settings.FALLBACK == "site"
