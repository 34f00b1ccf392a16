"""Work out which attention kernels served, from the workers' records before and after a request.

With the patch prefill_dispatch, each worker process keeps a record of the kernels that it has called. That record is
called its evidence.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

_SHOWN = ("rank", "pid", "generation", "path", "kernel", "reason", "calls", "cached_calls")
_SHOWN_IF_SET = ("cause", "details")  # workers that run an earlier release's files don't record these


@dataclass(frozen=True)
class Evidence:
    """One worker's record of its prefills. `decode` is a like record of its decodes past `bi100_decode_limit`."""

    rank: int
    path: str  # "triton" or "fallback"
    kernel: str
    reason: str
    pid: int = 0
    generation: str = ""  # the hash of the patched files that it runs
    world_size: int = 1
    calls: Mapping[str, int] = field(default_factory=dict)  # by kernel
    cached_calls: Mapping[str, int] = field(default_factory=dict)  # those calls that read the paged KV cache
    fingerprints: Mapping[str, str] = field(default_factory=dict)  # by kernel, the key of the verdict that it looked up
    geometry: str = ""
    decode: Evidence | None = None
    cause: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, record: Mapping[str, Any]) -> Evidence:
        known = {key: value for key, value in record.items() if key in cls.__dataclass_fields__ and key != "decode"}
        worker = {key: known[key] for key in known.keys() & {"rank", "pid", "generation"}}
        return cls(**known, decode=cls.load({**worker, **record["decode"]}) if record.get("decode") else None)

    def dump(self) -> dict[str, Any]:
        explained = [key for key in _SHOWN_IF_SET if getattr(self, key)]
        return {key: getattr(self, key) for key in (*_SHOWN, *explained)}

    def sought(self) -> dict[str, str]:
        """Return the fingerprint under which the worker looked up each kernel's verdict, for prefill and decode."""
        return {**self.fingerprints, **(self.decode.fingerprints if self.decode else {})}


@dataclass(frozen=True)
class Prefill:
    """Which path serves a node's prefills, summed up over all its ranks. It is also used for long decodes."""

    reason: str = "no server"
    ranks: tuple[Evidence, ...] = ()
    path: str = "unknown"
    kernel: str = ""

    def dump(self) -> dict[str, Any]:
        ranks = [rank.dump() for rank in self.ranks]
        shown = {"path": self.path, "kernel": self.kernel, "reason": self.reason, "ranks": ranks}
        if self.path in ("triton", "fallback") and self.ranks and self.ranks[0].cause:
            shown["cause"] = self.ranks[0].cause
        return shown


def summary(records: Sequence[Evidence]) -> Prefill:
    """Combine the ranks' records. The path is "mixed" if they differ."""
    paths = {record.path for record in records}
    reasons = {record.reason for record in records}
    by_rank = "; ".join(f"rank {record.rank}: {record.reason}" for record in records)
    return Prefill(
        reasons.pop() if len(reasons) == 1 else by_rank,
        tuple(records),
        paths.pop() if len(paths) == 1 else "mixed",
        ", ".join(sorted({record.kernel for record in records})),
    )


def decode(records: Sequence[Evidence]) -> Prefill:
    """Return what serves the decodes past `bi100_decode_limit`."""
    ranks = [record.decode for record in records if record.decode]
    return summary(ranks) if ranks else Prefill("no worker has recorded a decode with the patch long_decode")


def prefill(before: Sequence[Evidence], after: Sequence[Evidence], ranks: int, generation: str) -> Prefill:
    """Return the node's prefill path, from the workers' records before and after the gate's requests.

    It is "unknown" unless every rank has read the paged cache in between, and runs the files of `generation`.
    """
    earlier = {record.rank: sum(record.cached_calls.values()) for record in before}
    have_read_cache = {
        record.rank for record in after if sum(record.cached_calls.values()) > earlier.get(record.rank, 0)
    }
    silent = sorted(set(range(max([ranks, *(record.world_size for record in after)]))) - have_read_cache)
    if silent:
        return Prefill(
            f"rank {', '.join(map(str, silent))} left no evidence of reading the paged cache: the server must use "
            "the patched install and VLLM_ATTENTION_BACKEND=XFORMERS, and its user must be bi100_service_user",
            tuple(after),
        )
    for record in after:
        if record.generation != generation:
            return Prefill(f"rank {record.rank} runs generation {record.generation}, not {generation}", tuple(after))
    return summary(after)


def timers(log: str) -> dict[str, dict[str, float]]:
    """Return each attention timer's number of calls and total time, from the log's [BI100_PROFILE] lines."""
    totals: dict[str, dict[str, float]] = {}
    for name, milliseconds in re.findall(r"\[BI100_PROFILE\] (\S+) (\d+\.\d+) ms", log):
        timer = totals.setdefault(name, {"count": 0, "total_ms": 0})
        timer.update(count=timer["count"] + 1, total_ms=round(timer["total_ms"] + float(milliseconds), 3))
    return totals
