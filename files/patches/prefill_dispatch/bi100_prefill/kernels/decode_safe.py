"""The decode that needs no probe: `safe`, on a prefill of each sequence's last token."""

from __future__ import annotations

import torch

from ..batch import FP8_TYPES, Batch, Lengths, Step
from . import safe


def run(step: Step) -> torch.Tensor:
    count, block = len(step.lengths), step.value_cache.shape[3]
    contexts = step.seq_lens - 1
    last = contexts.long()
    blocks = step.block_tables.gather(1, last[:, None] // block)[:, 0].long()
    fp8 = FP8_TYPES.get(step.kv_cache_dtype)

    def newest(cache: torch.Tensor, scale: float) -> torch.Tensor:
        tokens = cache[blocks, :, :, last % block].flatten(2)
        return tokens.view(fp8).float() * scale if fp8 else tokens

    batch = Batch(
        step.query,
        newest(step.key_cache, step.k_scale),
        newest(step.value_cache, step.v_scale),
        step.key_cache,
        step.value_cache,
        step.block_tables,
        torch.arange(count + 1, dtype=torch.int32, device=step.query.device),
        step.seq_lens,
        contexts,
        Lengths.packed([1] * count, [length - 1 for length in step.lengths]),
        step.kv_cache_dtype,
        step.alibi_slopes,
        k_scale=step.k_scale,
        v_scale=step.v_scale,
    )
    return safe.run(batch, step.scale)
