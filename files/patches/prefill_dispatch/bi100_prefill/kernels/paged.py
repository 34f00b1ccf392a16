"""Our Triton kernel: choose how to split the context, and launch paged_triton.py."""

from __future__ import annotations

import math

import torch

from .. import settings
from ..batch import Batch
from ..card import processors
from .groups import round_up
from .paged_triton import attend, combine, pack

FEWEST_KEYS = 128  # in a share of the context
PACKING_ROWS = 2048


def run(batch: Batch, rows: int, keys: int, warps: int, stages: int) -> torch.Tensor:
    query, key, value = (_with_dense_heads(tensor) for tensor in batch[:3])
    tokens, heads, head_size = query.shape
    _, kv_heads, _, block, x = batch.key_cache.shape
    lengths, group = batch.lengths, heads // kv_heads
    if query.dtype == torch.float32:  # the same shared memory
        rows, keys = rows // 2, keys // 2
    width = max(16, 1 << (head_size - 1).bit_length())

    budget = settings.SCRATCH_MIB << 20

    # With too few programs to fill the card, each takes a share of the context.
    programs = kv_heads * sum(-(-count * group // rows) for count in lengths.queries)
    part_size = tokens * heads * (width + 4)
    most = min(processors(query.device) // programs, budget // 4 // (4 * part_size))
    split_keys = round_up(max(FEWEST_KEYS, -(-lengths.max_context // max(1, most))), keys)
    splits = max(1, -(-lengths.max_context // split_keys))

    output = query.new_empty(query.shape)
    parts = query.new_empty(splits * part_size if splits > 1 else 1, dtype=torch.float32)
    key_cache, tables = batch.key_cache.contiguous(), batch.block_tables.contiguous()

    # Keys that many programs will read are worth copying first, as far as there is room.
    tile_size = len(lengths.queries) * kv_heads * keys * width
    worth_packing = lengths.max_query * group >= PACKING_ROWS
    packed_tiles = worth_packing * min(lengths.max_context // keys, budget * 2 // 3 // (tile_size * key.element_size()))
    packed = key.new_empty(packed_tiles * tile_size) if packed_tiles else output
    layout = {"HEAD": head_size, "WIDTH": width, "BLOCK": block, "X": x, "KEYS": keys}
    if packed_tiles:
        pack[packed_tiles, kv_heads, len(lengths.queries)](
            key_cache, tables, batch.context_lens, packed, tables.shape[1], **layout
        )

    attend[kv_heads * splits, -(-lengths.max_query * group // rows), len(lengths.queries)](
        query,
        key,
        value,
        key_cache,
        batch.value_cache.contiguous(),
        tables,
        batch.query_start_loc,
        batch.context_lens,
        output,
        parts,
        packed,
        tables.shape[1],
        packed_tiles,
        split_keys // keys,
        splits,
        head_size**-0.5 * math.log2(math.e),
        QUERY_STRIDE=query.stride(0),
        KEY_STRIDE=key.stride(0),
        VALUE_STRIDE=value.stride(0),
        KV_HEADS=kv_heads,
        GROUP=group,
        ROWS=rows,
        **layout,
        num_warps=warps,
        num_stages=stages,
    )
    if splits > 1:
        combine[(tokens * heads,)](parts, output, splits, HEAD=head_size, WIDTH=width, SHARES=16)
    return output


def _with_dense_heads(tensor: torch.Tensor) -> torch.Tensor:
    """A slice of the QKV projection already is."""
    return tensor if tensor.stride()[1:] == (tensor.shape[2], 1) else tensor.contiguous()
