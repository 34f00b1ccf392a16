"""Our Triton decode: split each sequence over the card, and launch decode_triton.py."""

from __future__ import annotations

import math

import torch

from .. import settings
from ..batch import DecodeStep
from ..card import processors
from .decode_triton import attend, combine
from .paged import triton_size

COMBINED_DIMS = 32


def run(step: DecodeStep, keys: int = 32, warps: int = 2, stages: int = 1, waves: int = 4) -> torch.Tensor:
    """Return the attention of each sequence's query over its cached keys and values.

    Each sequence is cut into splits, each a run of tiles of `keys` keys, and one Triton program takes each split. A
    second kernel joins their results. `waves` is about how many programs each of the card's processors gets.
    """
    query = step.query
    tables = step.block_tables.contiguous()
    count, heads, head_size = query.shape
    _, kv_heads, _, block, x = step.key_cache.shape
    if query.stride()[1:] != (head_size, 1):
        query = query.contiguous()
    if query.dtype == torch.float32:  # its elements are twice as large, so half the keys fill the same shared memory
        keys = max(16, keys // 2)
    part_size = count * heads * (head_size + 2)

    # Each program takes the same number of tiles, so a long sequence among short ones still fills the card.
    longest = math.ceil(max(step.lengths) / keys)
    even_share = math.ceil(kv_heads * sum(step.lengths) / (keys * waves * processors(query.device)))
    least_that_fits = math.ceil(longest * 8 * part_size / (settings.SCRATCH_MIB << 20))
    tiles = max(even_share, least_that_fits)
    splits = math.ceil(longest / tiles)

    parts = query.new_empty(splits * part_size, dtype=torch.float32)
    attend[splits, kv_heads, count](
        query,
        step.key_cache,
        step.value_cache,
        tables,
        step.seq_lens,
        parts,
        query.stride(0),
        tables.shape[1],
        tiles,
        step.scale * math.log2(math.e),
        GROUP=heads // kv_heads,
        ROWS=triton_size(heads // kv_heads),
        HEAD=head_size,
        WIDTH=triton_size(head_size),
        BLOCK=block,
        X=x,
        KEYS=keys,
        num_warps=warps,
        num_stages=stages,
    )
    output = query.new_empty(query.shape)
    combine[count * heads, math.ceil(head_size / COMBINED_DIMS)](
        parts, output, splits, HEAD=head_size, DIMS=COMBINED_DIMS, SHARES=256
    )
    return output
