"""Decode that uses only matrix products over the cache's blocks, and elementwise operations.

Unlike half.py, this never checks a result and redoes it, since a check would wait for the card. It keeps enough
precision from the start. A second product with the keys recovers what rounding took from each score. Each softmax
weight is held as the difference of two 16-bit numbers. The product with the values sums over the whole sequence before
it rounds, so values that cancel lose no digits.

All that is for float16. Two bfloat16 numbers together have only 16 significant bits, which is too few for a large score
or for values that cancel. So keys and values of that type are multiplied as float32 copies.

On a fast card, launching these operations from Python takes as long as running them, so they are kept few.
"""

from __future__ import annotations

from functools import cache

import torch

from .. import settings
from ..batch import DecodeStep, OverBudget
from .products import SumsInFloat32
from .sequences import round_up

LARGE = 256.0  # the part of a query's element that lies beyond this gets a row of its own
SHRINK = 2.0**13  # scores are divided by this, so that no element up to LARGE and no key can make one overflow
REMAINDER_GAIN = 2.0**11  # what rounding took from a score is multiplied by this, so that it doesn't underflow
WEIGHT_SUM = 2.0**15  # weights sum to this and not to 1, where those of a long sequence would underflow
SCORE_BYTES = 20  # for each head and token: the two parts of its score in both types, their sum, and the last score


def run(step: DecodeStep) -> torch.Tensor:
    """Return the attention of each sequence's query over its cached keys and values."""
    _, kv_heads, head_size, block = step.value_cache.shape
    queries = step.query.view(len(step.lengths), kv_heads, -1, head_size)
    output = queries.new_empty(queries.shape)
    # Viewed as int64, the blocks are copied 8 bytes at a time. The permutation makes the same copy put them in the
    # order that the products need.
    keys = step.key_cache.view(torch.int64).permute(1, 0, 3, 2, 4)  # [kv_heads, blocks, slots, head / x, x]
    values = step.value_cache.view(torch.int64).permute(1, 2, 0, 3)  # [kv_heads, head, blocks, slots]
    together = _heads_that_fit(step)
    with SumsInFloat32(output.dtype):
        for index, length in enumerate(step.lengths):
            blocks = step.block_tables[index, : round_up(length, block) // block]
            for first in range(0, kv_heads, together):
                heads = slice(first, first + together)
                scores = _scores(queries[index, heads], keys[heads].index_select(1, blocks), length, step.scale)
                _weigh(scores, values[heads].index_select(2, blocks), length, output[index, heads])
    return output.view(step.query.shape)


def _heads_that_fit(step: DecodeStep) -> int:
    """Return for how many KV heads at a time the keys or the values fit in the scratch memory. Raise if for none."""
    _, kv_heads, head_size, block = step.value_cache.shape
    longest = round_up(max(step.lengths), block)
    element_bytes = 2 if step.query.dtype == torch.float16 else 6
    token_bytes = element_bytes * head_size + SCORE_BYTES * step.query.shape[1] // kv_heads
    heads = (settings.SCRATCH_MIB << 20) * 15 // 16 // (longest * token_bytes)
    if heads == 0:
        raise OverBudget(f"the keys of {max(step.lengths)} tokens don't fit in bi100_prefill_scratch_mib")
    return heads


def _scores(query: torch.Tensor, pages: torch.Tensor, length: int, scale: float) -> torch.Tensor:
    """Return the queries' scores with the keys, as [kv_heads, sharing, slots] in float32.

    `sharing` query heads have one KV head.
    """
    kv_heads, _, head_size = query.shape
    keys = pages.view(query.dtype).view(kv_heads, -1, head_size).mT
    if query.dtype == torch.bfloat16:
        scores = torch.bmm(query.float(), keys.float()).mul_(scale)
    else:
        scores = _scores_from_float16(query, keys, scale)
    if length < keys.shape[2]:
        scores[..., length:].fill_(-torch.inf)
    return scores


def _scores_from_float16(query: torch.Tensor, keys: torch.Tensor, scale: float) -> torch.Tensor:
    """Return the scores in float32, and about as precise, from two products in float16.

    One divisor can't serve all queries: if the largest scores are to fit into float16, usual ones underflow. So each
    query is split exactly into two rows, of which the second is zero unless an element is above LARGE.
    """
    kv_heads, sharing, head_size = query.shape
    rows = query.new_empty((kv_heads, 2 * sharing, head_size))
    usual, beyond = rows.chunk(2, dim=1)
    torch.clamp(query, -LARGE, LARGE, out=usual)
    torch.sub(query, usual, out=beyond).div_(LARGE)

    products = query.new_empty((kv_heads, 2 * sharing, keys.shape[2]))
    products.baddbmm_(rows, keys, beta=0, alpha=scale / SHRINK)
    parts = products * _shrink(query.device)
    # The same product again, minus the rounded one, is the rounding error.
    products.baddbmm_(rows, keys, beta=-REMAINDER_GAIN, alpha=scale / SHRINK * REMAINDER_GAIN)
    parts.add_(products, alpha=SHRINK / REMAINDER_GAIN)
    return torch.add(*parts.chunk(2, dim=1), alpha=LARGE)


def _weigh(scores: torch.Tensor, pages: torch.Tensor, length: int, output: torch.Tensor) -> None:
    """Write the weighted values into `output`, which is [kv_heads, sharing, head]."""
    kv_heads, _, slots = scores.shape
    values = pages.view(output.dtype).view(1, -1, slots).mT  # [1, slots, kv_heads * head]
    if length < slots:  # unused slots may hold NaN, which a weight of zero wouldn't cancel
        values[:, length:].zero_()
    weights = scores.softmax(2)
    if output.dtype == torch.bfloat16:
        by_head = values.mT.view(kv_heads, -1, slots).mT  # [kv_heads, slots, head]
        output.copy_(torch.bmm(weights, by_head.float()))
    else:
        _weigh_in_float16(weights, values, output)


def _weigh_in_float16(weights: torch.Tensor, values: torch.Tensor, output: torch.Tensor) -> None:
    """Write the product of float32 weights with the values, by one product in float16."""
    kv_heads, sharing, slots = weights.shape
    parts = output.new_empty((2, kv_heads, sharing, slots))
    # A weight is `rounded` minus `excess`.
    rounded, excess = parts.unbind()
    torch.mul(weights, WEIGHT_SUM, out=rounded)
    torch.sub(rounded, weights, alpha=WEIGHT_SUM, out=excess)

    # Multiply every head's weights with every KV head's values in one product, since the library spreads only a single
    # product over the whole card, not a batch of them. `own` then picks each head's result with its own KV head.
    sums = output.new_empty((1, 2 * kv_heads * sharing, values.shape[2]))
    sums.baddbmm_(parts.view(1, -1, slots), values, beta=0, alpha=1 / WEIGHT_SUM)
    row = sums.shape[2]
    own = sums.as_strided((2, *output.shape), (kv_heads * sharing * row, sharing * row + output.shape[2], row, 1))
    # A result near the type's largest number may have been rounded up to infinity. `nan_to_num_` brings it back, and
    # keeps NaN.
    torch.sub(*own.unbind(), out=output).nan_to_num_(torch.nan)


@cache
def _shrink(device: torch.device) -> torch.Tensor:
    """Return SHRINK as a float32 tensor. Multiplying a 16-bit tensor by that also converts it, in one operation."""
    return torch.full((1,), SHRINK, dtype=torch.float32, device=device)
