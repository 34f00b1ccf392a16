"""Decode made only of matrix products in the model's 16-bit type, and of elementwise operations.

Blocks are copied whole and never transposed. Instead the query is spread over a block's slots: a matrix with a row for
each head and slot, which is zero outside that slot. A second product gives what rounding took from each score.
"""

from __future__ import annotations

from functools import cache

import torch

from .. import settings
from ..batch import OverBudget, Step
from .products import SumsInFloat32

# Weights sum to this and not to 1, where those of a long sequence would be subnormal. The last product undoes it.
WEIGHT_SUM = 2.0**14
SCORE_BYTES = 16  # for each head and token: two 16-bit products, their float32 sum, and the weights


def run(step: Step) -> torch.Tensor:
    query, lengths = step.query, step.lengths
    _, kv_heads, head_size, block = step.value_cache.shape
    spread_bytes = 6 * query.shape[1] * head_size * block * block
    room = (settings.SCRATCH_MIB << 20) * 15 // 16 - spread_bytes - SCORE_BYTES * query.shape[1] * max(lengths)
    blocks_per_read = room // (2 * kv_heads * head_size * block)
    if blocks_per_read < 16:
        raise OverBudget(f"the scores of {max(lengths)} tokens don't fit in bi100_prefill_scratch_mib")
    with SumsInFloat32(query.dtype):
        results = [_attend(step, index, length, blocks_per_read) for index, length in enumerate(lengths)]
    return _joined(results, 0)


def _attend(step: Step, index: int, length: int, blocks_per_read: int) -> torch.Tensor:
    _, kv_heads, head_size, block = step.value_cache.shape
    x, blocks = step.key_cache.shape[4], -(-length // block)
    reads = range(0, blocks, blocks_per_read)

    def pages(cache: torch.Tensor, first: int) -> torch.Tensor:
        """[kv_heads, blocks, head * block]. Slots past the end may hold NaN, which a zero wouldn't cancel."""
        last = min(first + blocks_per_read, blocks)
        copy = cache.view(torch.int64).index_select(0, step.block_tables[index, first:last]).view(cache.dtype)
        if last * block > length:
            copy[-1, :, :, length % block :].zero_()
        return copy.view(last - first, kv_heads, -1).transpose(0, 1)

    def multiply(first: int) -> torch.Tensor:
        """[kv_heads, blocks, slot * sharing], in float32"""
        keys = pages(step.key_cache, first)
        query = step.query[index].view(kv_heads, 1, -1, head_size // x, 1, x)
        spread = (query * _slots(block, query.dtype, query.device)).view(kv_heads, -1, head_size * block).mT
        rounded = keys.new_empty(kv_heads, keys.shape[1], spread.shape[2]).baddbmm_(
            keys, spread, beta=0, alpha=step.scale
        )
        return rounded.float().add_(rounded.baddbmm_(keys, spread, beta=-1, alpha=step.scale))

    scores = _joined([multiply(first) for first in reads], 1).view(kv_heads, blocks * block, -1)
    if length % block:
        scores[:, length:].fill_(-torch.inf)
    scores.sub_(scores.amax(1, keepdim=True)).exp_()
    weights = step.query.new_empty(kv_heads, blocks, scores.shape[2] * block)
    torch.div(scores, scores.sum(1, keepdim=True).div_(WEIGHT_SUM), out=weights.view(scores.shape))

    def weigh(first: int) -> torch.Tensor:
        """[1, kv_heads, sharing, head, slot]: the products of a slot's weights with the same slot's values."""
        values = pages(step.value_cache, first)
        products = values.new_empty(kv_heads, weights.shape[2], values.shape[2])
        products.baddbmm_(weights[:, first : first + blocks_per_read].mT, values, beta=0, alpha=1 / WEIGHT_SUM)
        return products.view(1, kv_heads, block, -1, head_size, block).diagonal(dim1=2, dim2=5)

    return _joined([weigh(first) for first in reads], 4).sum(4).view(1, -1, head_size)


def _joined(parts: list[torch.Tensor], dim: int) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


@cache
def _slots(block: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.eye(block, device=device).to(dtype).view(block, 1, 1, block, 1)
