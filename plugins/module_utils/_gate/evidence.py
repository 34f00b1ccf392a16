"""Which prefill path served, judged from the workers' records before and after a request."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence


@dataclass(frozen=True)
class Evidence:
    rank: int
    path: str
    kernel: str
    reason: str
    pid: int = 0
    generation: str = ""
    world_size: int = 1
    calls: Mapping[str, int] = field(default_factory=dict)
    cached_calls: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Prefill:
    reason: str = "no server"
    ranks: Sequence[Evidence] = ()
    path: str = "unknown"
    kernel: str = ""

    def dump(self) -> dict[str, Any]:
        return {**vars(self), "ranks": [{k: v for k, v in vars(r).items() if k != "world_size"} for r in self.ranks]}


def summary(records: Sequence[Evidence]) -> Prefill:
    paths, reasons = {record.path for record in records}, {record.reason for record in records}
    reason = reasons.pop() if len(reasons) == 1 else "; ".join(f"rank {r.rank}: {r.reason}" for r in records)
    kernels = ", ".join(sorted({record.kernel for record in records}))
    return Prefill(reason, records, paths.pop() if len(paths) == 1 else "mixed", kernels)


def prefill(before: Sequence[Evidence], after: Sequence[Evidence], ranks: int, generation: str) -> Prefill:
    """The node's path, which is `unknown` unless every rank read cached context in between."""
    earlier = {record.rank: sum(record.cached_calls.values()) for record in before}
    fresh = {record.rank for record in after if sum(record.cached_calls.values()) > earlier.get(record.rank, 0)}
    if silent := sorted(set(range(max([ranks, *(record.world_size for record in after)]))) - fresh):
        return Prefill(
            f"rank {', '.join(map(str, silent))} left no evidence of reading the paged cache: the server must use "
            "the patched install and VLLM_ATTENTION_BACKEND=XFORMERS, and its user must be bi100_service_user",
            after,
        )
    for record in (record for record in after if record.generation != generation):
        return Prefill(f"rank {record.rank} runs generation {record.generation}, not {generation}", after)
    return summary(after)


def timers(log: str) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for name, milliseconds in re.findall(r"\[BI100_PROFILE\] (\S+) (\d+\.\d+) ms", log):
        timer = totals.setdefault(name, {"count": 0, "total_ms": 0})
        timer.update(count=timer["count"] + 1, total_ms=round(timer["total_ms"] + float(milliseconds), 3))
    return totals
