"""What a server says of itself: its models, its routes, its metrics and the size of its cache."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Mapping, Sequence

from .._base.errors import Failure
from .._base.settings import fill
from .._serving import options
from .._serving.client import Client, total
from .._serving.options import Options

_HIT_COUNTERS = "vllm:(?:gpu_)?prefix_cache_hits(?:_total)?|sglang:cached_tokens_total"
_HIT_RATE = "vllm:gpu_prefix_cache_hit_rate"  # since the start. It is all that vLLM 0.6.3 has
_SAMPLE = re.compile(r"^((?:vllm|sglang):[\w:]+?)(_total|_count|_sum|_bucket|_created)?(?:{.*})? (\S+)", re.M)
_GAUGE = re.compile(r"^# TYPE (\S+) gauge", re.M)
# These first appear when a logging interval ends, which may be after a short gate.
_SET_NOW_AND_THEN = re.compile(r"vllm:(avg|spec_decode)_")
_OF_EVERY_REQUEST = re.compile(r"\w+:(prompt_tokens|generation_tokens|request_success|e2e_request_latency_seconds)")


@dataclass(frozen=True)
class Profile:
    """What a server publishes about itself, and two of its times.

    A field is empty or None if the server doesn't publish it, or if the release was never asked.
    """

    options: Options | None = None
    models: Sequence[str] = ()
    length: int | None = None
    routes: Sequence[str] = ()
    metrics: Sequence[str] = ()  # the gauges, and the counters that the gate's requests moved
    idle_metrics: Sequence[str] = ()  # counters that didn't move. They may exist only after a rare event
    kv_tokens: int | None = None
    hits_cache: bool | None = None
    cached_s: Mapping[str, float] = field(default_factory=dict)  # seconds for a repeated prompt, by its length
    clients_s: float | None = None  # seconds to answer several clients at once

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Profile:
        return fill(cls, {**stored, "options": options.load(stored.get("options"))})

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or value is False}


def metrics_page(client: Client) -> str:
    """Return the text of /metrics, which is empty where the server has none."""
    with contextlib.suppress(Failure):
        status, data = client.request("/metrics")
        if status == 200:
            return data.decode(errors="replace")
    return ""


def read(client: Client, given: Options | None, metrics_before: str, timeout: float) -> Profile:
    """Return the profile of a server that has answered the gate's requests.

    `given` are the options of its command, and `metrics_before` is the text of its /metrics before those requests.
    """
    metrics_after = metrics_page(client)
    models = [model for model in _document(client, "/v1/models", timeout).get("data", ()) if "id" in model]
    paths = _document(client, "/openapi.json", timeout).get("paths", {})
    in_use, idle = metric_names(metrics_before, metrics_after)
    named = given.names if given else ()
    return Profile(
        options=given,
        # Adapters count only if the command names them, since any restart loses those that clients loaded.
        models=[model["id"] for model in models if not model.get("parent") or model["id"] in named],
        length=models[0].get("max_model_len") if models else None,
        routes=sorted(f"{method.upper()} {path}" for path, methods in paths.items() for method in methods),
        metrics=in_use,
        idle_metrics=idle,
        kv_tokens=kv_tokens(metrics_after),
        hits_cache=hits_cache(metrics_before, metrics_after),
    )


def _document(client: Client, path: str, timeout: float) -> Mapping[str, Any]:
    try:
        return dict(client.json(path, timeout=timeout))
    except (Failure, TypeError, ValueError):
        return {}


def metric_names(before: str, after: str) -> tuple[list[str], list[str]]:
    """Return the names of the engine's metrics that are in use, and of those that are idle.

    `before` and `after` are the text of /metrics around the gate's requests. A counter that every request should move,
    and that hasn't moved, is broken. It is in neither list.
    """
    counted_before = _counts(before)
    counted = _counts(after)
    gauges = {name for name in _GAUGE.findall(after) if not _SET_NOW_AND_THEN.match(name)}
    in_use = {name for name in counted if name in gauges or counted[name] > counted_before[name]}
    idle = {name for name in counted.keys() - in_use if not _OF_EVERY_REQUEST.fullmatch(name)}
    return sorted(in_use), sorted(idle)


def _counts(page: str) -> Counter[str]:
    """Return how much each metric has counted, over all its labels."""
    counts: Counter[str] = Counter()
    for name, suffix, value in _SAMPLE.findall(page):
        is_count = suffix in ("_total", "_count") and re.fullmatch(r"[\d.e+]+", value)
        counts[name] += round(float(value)) if is_count else 0
    return counts


def kv_tokens(page: str) -> int | None:
    """Return how many tokens the KV cache holds."""
    for labels in re.findall(r"^vllm:cache_config_info{(.*)}", page, re.M):
        numbers = dict(re.findall(r'(\w+)="(\d+)"', labels))
        if numbers.keys() >= {"num_gpu_blocks", "block_size"}:
            return int(numbers["num_gpu_blocks"]) * int(numbers["block_size"])
    by_rank = re.findall(r"^sglang:max_total_num_tokens(?:{.*})? (\d[\d.e+]*)", page, re.M)
    return round(float(by_rank[0])) if by_rank else None


def hits_cache(before: str, after: str) -> bool | None:
    """Return whether the server's own count shows a hit in its prefix cache. The gate sends a prompt twice."""
    hits = total(after, _HIT_COUNTERS)
    rate = total(after, _HIT_RATE)
    if hits is not None:
        return hits > (total(before, _HIT_COUNTERS) or 0)
    return None if rate is None else rate > 0
