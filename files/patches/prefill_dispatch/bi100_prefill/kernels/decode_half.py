"""Decode made only of matrix products in the model's 16-bit type, and of elementwise operations.

Blocks are copied whole and never transposed. Instead the query is spread over a block's slots: a matrix with a row for
each head and slot, which is zero outside that slot. A second product gives what rounding took from each score. Each
row has a softmax of its own, which spreads that work over the card, and the rows of a head are joined in float32.

The host takes nearly as long to launch this as a fast card takes to run it, so single views stand for chains of them.
"""

from __future__ import annotations

from functools import cache

import torch

from .. import settings
from ..batch import OverBudget, Step
from .products import SumsInFloat32
from .safe import HIDDEN

SCORE_BYTES = 12  # for each head and token: its product, its score, the log of its weight, and its weight


def run(step: Step) -> torch.Tensor:
    _, kv_heads, head_size, block = step.value_cache.shape
    heads = step.query.shape[1]
    room = (settings.SCRATCH_MIB << 20) * 15 // 16 - 6 * heads * head_size * block * block  # the spread query, and sums
    blocks_per_read = room // (block * (2 * kv_heads * head_size + SCORE_BYTES * heads))
    if blocks_per_read < 16:
        raise OverBudget("the spread query doesn't fit in bi100_prefill_scratch_mib")
    outputs, tokens = [], blocks_per_read * block
    for index, length in enumerate(step.lengths):
        reads = [_attend(step, index, first, min(tokens, length - first)) for first in range(0, length, tokens)]
        results, log_totals = reads[0] if len(reads) == 1 else (torch.cat(each, 3) for each in zip(*reads, strict=True))
        outputs.append((results * log_totals.softmax(3)).sum(3))
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).view(-1, heads, head_size).to(step.query.dtype)


def _attend(step: Step, index: int, first: int, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each slot's attention as [kv_heads, sharing, head, slot], and the log of its total weight, with a head of 1."""
    _, kv_heads, head_size, block = step.value_cache.shape
    x, page, blocks, used = step.key_cache.shape[4], head_size * block, -(-tokens // block), tokens % block
    table = step.block_tables[index, first // block : first // block + blocks]

    def pages(cache: torch.Tensor, x: int) -> torch.Tensor:
        """[kv_heads, blocks, page]. Slots past the end may hold NaN, which a zero wouldn't cancel."""
        copy = cache.view(torch.int64).index_select(0, table).view(cache.dtype)
        if used:
            unused = (kv_heads * head_size // x, (block - used) * x)
            copy.as_strided(unused, (block * x, 1), (blocks - 1) * kv_heads * page + used * x).zero_()
        return copy.as_strided((kv_heads, blocks, page), (page, kv_heads * page, 1))

    keys = pages(step.key_cache, x).mT
    query = step.query[index].view(kv_heads, -1, 1, head_size // x, 1, x)
    sharing = query.shape[1]
    rows = sharing * block
    spread = (query * _slots(block, query.dtype, query.device)).view(kv_heads, rows, page)
    # Stored by block, because matrix units want the length of a stored row to be a multiple of 8.
    products = query.new_empty_strided((kv_heads, rows, blocks), (rows * blocks, 1, rows))
    with SumsInFloat32(query.dtype):
        products.baddbmm_(spread, keys, beta=0, alpha=step.scale)
        scores = products.to(torch.float32, memory_format=torch.contiguous_format)
        products.baddbmm_(spread, keys, beta=-1, alpha=step.scale)
        del keys
        values = pages(step.value_cache, 1)
        scores.add_(products)
        if used:
            scores.view(-1, block, blocks)[:, used:, -1].fill_(HIDDEN)
        log_weights = scores.log_softmax(2)
        sums = torch.bmm(torch.exp(log_weights, out=products), values)
    by_slot = (kv_heads, sharing, 1, block), (rows * blocks, block * blocks, 0, blocks)
    log_totals = scores.as_strided(*by_slot) - log_weights.as_strided(*by_slot)
    # Of each slot's weights times every slot's values, only its own count.
    return sums.as_strided(
        (kv_heads, sharing, head_size, block), (rows * page, block * page, block, page + 1)
    ), log_totals


@cache
def _slots(block: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.eye(block, device=device).to(dtype).view(block, 1, block, 1)
