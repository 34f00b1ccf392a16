"""Which prefill path served, judged from the workers' records before and after a request."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

Records = Sequence[Mapping[str, Any]]
_SHOWN = ("rank", "pid", "generation", "path", "kernel", "reason", "calls", "cached_calls")


def unknown(reason: str, records: Records = ()) -> dict[str, Any]:
    return {"path": "unknown", "kernel": "", "reason": reason, "ranks": _ranks(records)}


def _ranks(records: Records) -> list[dict[str, Any]]:
    return [{key: record.get(key) for key in _SHOWN} for record in records]


def summary(records: Records) -> dict[str, Any]:
    paths = {record["path"] for record in records}
    reasons = {record["reason"] for record in records}
    by_rank = "; ".join(f"rank {record['rank']}: {record['reason']}" for record in records)
    return {
        "path": paths.pop() if len(paths) == 1 else "mixed",
        "kernel": ", ".join(sorted({record["kernel"] for record in records})),
        "reason": reasons.pop() if len(reasons) == 1 else by_rank,
        "ranks": _ranks(records),
    }


def prefill(before: Records, after: Records, ranks: int, generation: str) -> dict[str, Any]:
    """The node's path, which is `unknown` unless every rank read cached context in between."""
    earlier = {record["rank"]: sum(record["cached_calls"].values()) for record in before}
    fresh = [record for record in after if sum(record["cached_calls"].values()) > earlier.get(record["rank"], 0)]
    expected = max([ranks, *(record["world_size"] for record in after)])
    silent = sorted(set(range(expected)) - {record["rank"] for record in fresh})
    if silent:
        return unknown(
            f"rank {', '.join(map(str, silent))} left no evidence of reading the paged cache: the server must use "
            "the patched install and VLLM_ATTENTION_BACKEND=XFORMERS, and its user must be bi100_service_user",
            after,
        )
    for record in after:
        if record["generation"] != generation:
            return unknown(f"rank {record['rank']} runs generation {record['generation']}, not {generation}", after)
    return summary(after)


def timers(log: str) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for name, milliseconds in re.findall(r"\[BI100_PROFILE\] (\S+) (\d+\.\d+) ms", log):
        timer = totals.setdefault(name, {"count": 0, "total_ms": 0})
        timer.update(count=timer["count"] + 1, total_ms=round(timer["total_ms"] + float(milliseconds), 3))
    return totals
