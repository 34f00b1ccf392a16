"""Work out how much KV cache or throughput a server may lose because the operator has changed its flags.

Each changed flag excuses only the loss that it can cause.
"""

from __future__ import annotations

import math
from typing import Sequence

from .._serving.options import Change, Options

_FRACTIONS = ("gpu_memory_utilization", "mem_fraction_static")
_LENGTHS = ("max_model_len", "context_length")
# These flags change how much of a card the weights take, so they excuse a cache of any size.
_MOVE_THE_WEIGHTS = (
    *("tensor_parallel_size", "tp_size", "tp", "pipeline_parallel_size", "cpu_offload_gb"),
    *("speculative_model", "speculative_config", "speculative_algorithm"),
)
_FULL_PRECISION = ("float32", "float")
_USUAL_FRACTION = 0.9  # of a card's memory. It is vLLM's default, and close to SGLang's
_SMALLEST_CACHE = 0.05  # we assume that a working server's cache takes at least this share of a card
_USUAL_BLOCK = 16  # tokens
_SIDE_EFFECT = 0.5  # the share of the cache that must remain after a flag that only affects it indirectly


def least_cache(old_tokens: int, changes: Sequence[Change], options: Options | None) -> float:
    """Return the fewest tokens to which these changes of flags may shrink the KV cache. `options` are the new ones."""
    sizes = options.sizes if options else {}
    tokens = old_tokens * math.prod(_share_left(change) for change in changes if not _names_a_size(change))
    for change in filter(_names_a_size, changes):
        size = _number(change.new) or 0
        if change.option == "num_gpu_blocks_override":
            size *= _number(sizes.get("block_size")) or _USUAL_BLOCK
        tokens = min(tokens, size)
    return tokens


def _names_a_size(change: Change) -> bool:
    return change.option in ("num_gpu_blocks_override", "max_total_tokens")


def _share_left(change: Change) -> float:
    """Return the least share of the cache that one changed flag leaves."""
    old = _number(change.old)
    new = _number(change.new)
    if change.option in _FRACTIONS:
        given_up = (old or _USUAL_FRACTION) - (new or _USUAL_FRACTION)
        return min(1, max(0, 1 - given_up / _SMALLEST_CACHE))
    if change.option == "kv_cache_memory_bytes":
        return new / old if old and new else 0
    if change.option in _MOVE_THE_WEIGHTS or change.new in _FULL_PRECISION:
        return 0
    if change.option in _LENGTHS and old and new:  # some engines size their cache by the length
        return min(_SIDE_EFFECT, new / old)
    return _SIDE_EFFECT


def most_slowdown(clients: int, changes: Sequence[Change]) -> float:
    """Return by what factor a smaller batch may lengthen the time in which this many clients are answered."""

    def rounds(batch: str | None) -> int:
        return math.ceil(clients / (_number(batch) or clients))

    return max([1, *(rounds(change.new) / rounds(change.old) for change in changes)])


def _number(value: str | None) -> float | None:
    """Return a flag's value, or None for a word such as `32k` and for the engine's default."""
    try:
        number = float(value or "")
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
