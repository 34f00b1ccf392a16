"""Decode made only of matrix products in the model's 16-bit type, and of elementwise operations.

Blocks are copied whole and never transposed. Instead the query is spread over a block's slots: a matrix with a column
for each slot and head, which is zero outside that slot. A second product gives what rounding took from each score.

The host takes as long to launch this as a fast card takes to run it. So there are as few operations as can be, and
single views stand for chains of them.
"""

from __future__ import annotations

from functools import cache

import torch

from .. import settings
from ..batch import OverBudget, Step
from .products import SumsInFloat32

# Weights sum to this and not to 1, where those of a long sequence would be subnormal. The last product undoes it.
WEIGHT_SUM = 2.0**14
SCORE_BYTES = 16  # for each head and token: its product, score and weight, and their copies where reads are joined


def run(step: Step) -> torch.Tensor:
    _, kv_heads, head_size, block = step.value_cache.shape
    heads, longest = step.query.shape[1], max(step.lengths)
    room = (settings.SCRATCH_MIB << 20) * 15 // 16 - heads * (6 * head_size * block * block + SCORE_BYTES * longest)
    tokens_per_read = room // (2 * kv_heads * head_size * block) * block
    if tokens_per_read < 16 * block:
        raise OverBudget(f"the scores of {longest} tokens don't fit in bi100_prefill_scratch_mib")
    with SumsInFloat32(step.query.dtype):
        outputs = [_attend(step, index, length, tokens_per_read) for index, length in enumerate(step.lengths)]
    return _joined(outputs, 0).view(-1, heads, head_size)


def _attend(step: Step, index: int, length: int, tokens_per_read: int) -> torch.Tensor:
    """[kv_heads, sharing, head], where `sharing` query heads have one KV head."""
    _, kv_heads, head_size, block = step.value_cache.shape
    x, sharing, page = step.key_cache.shape[4], step.query.shape[1] // kv_heads, head_size * block
    columns, table, spread = block * sharing, step.block_tables.select(0, index), None
    reads = [(first // block, min(tokens_per_read, length - first)) for first in range(0, length, tokens_per_read)]

    def pages(cache: torch.Tensor, x: int, first: int, tokens: int) -> torch.Tensor:
        """[kv_heads, blocks, page]. Slots past the end may hold NaN, which a zero wouldn't cancel."""
        blocks, used = -(-tokens // block), tokens % block
        copy = cache.view(torch.int64).index_select(0, table.narrow(0, first, blocks)).view(cache.dtype)
        if used:
            unused = (kv_heads * head_size // x, (block - used) * x)
            copy.as_strided(unused, (block * x, 1), (blocks - 1) * kv_heads * page + used * x).zero_()
        return copy.as_strided((kv_heads, blocks, page), (page, kv_heads * page, 1))

    def by_token(products: torch.Tensor, tokens: int) -> torch.Tensor:
        """[kv_heads, blocks, columns] as [kv_heads, sharing, tokens]"""
        return products.as_strided((kv_heads, sharing, tokens), (products.stride(0), 1, sharing))

    scores, spaces, shares = [], [], []
    for first, tokens in reads:
        keys = pages(step.key_cache, x, first, tokens)
        if spread is None:  # once the card has work
            query = step.query.select(0, index).view(kv_heads, 1, sharing, head_size // x, 1, x)
            spread = (query * _slots(block, query.dtype, query.device)).view(kv_heads, columns, page).mT
        products = keys.new_empty(kv_heads, keys.shape[1], columns).baddbmm_(keys, spread, beta=0, alpha=step.scale)
        rounded = by_token(products, tokens)
        exact = rounded.to(torch.float32, memory_format=torch.contiguous_format)
        products.baddbmm_(keys, spread, beta=-1, alpha=step.scale)
        scores.append(exact.add_(rounded))
        spaces.append(products)
        del keys
    weights = _joined(spaces, 1)  # past the end it holds products with zeros
    torch.mul(_joined(scores, 2).softmax(2), WEIGHT_SUM, out=by_token(weights, length))
    for first, tokens in reads:
        values = pages(step.value_cache, 1, first, tokens)
        sums = values.new_empty(kv_heads, columns, page)
        sums.baddbmm_(weights.narrow(1, first, values.shape[1]).mT, values, beta=0, alpha=1 / WEIGHT_SUM)
        # Of each slot's weights times every slot's values, only its own count.
        own = sums.as_strided((kv_heads, sharing, head_size, block), (columns * page, page, block, sharing * page + 1))
        shares.append(own if len(reads) == 1 else own.clone())
        del values
    return _joined(shares, 3).sum(3)


def _joined(parts: list[torch.Tensor], dim: int) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


@cache
def _slots(block: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.eye(block, device=device).to(dtype).view(block, 1, 1, block, 1)
