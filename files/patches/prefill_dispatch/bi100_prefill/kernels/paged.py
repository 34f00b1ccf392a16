"""Our Triton kernel: choose how to split the context, and launch paged_triton.py."""

from __future__ import annotations

import math

import torch

from .. import settings
from ..batch import Batch
from ..card import processors
from . import last_block, paged_triton
from .sequences import round_up

FEWEST_KEYS = 128  # in a share of the context
PACKING_ROWS = 2048


def run(batch: Batch, rows: int, keys: int, warps: int, stages: int) -> torch.Tensor:
    """Return the attention of the new tokens, with each sequence's last block done in float32."""
    return last_block.overwrite(attend(batch, rows, keys, warps, stages), batch)


def attend(batch: Batch, rows: int, keys: int, warps: int, stages: int) -> torch.Tensor:
    """Return the attention of all tokens by this kernel alone, in tiles of `rows` by `keys`."""
    query = _with_dense_heads(batch.query)
    key = _with_dense_heads(batch.key)
    value = _with_dense_heads(batch.value)
    key_cache = batch.key_cache.contiguous()
    tables = batch.block_tables.contiguous()
    tokens, heads, head_size = query.shape
    _, kv_heads, _, block, x = key_cache.shape
    group = heads // kv_heads
    count = len(batch.lengths.queries)
    # Its elements are twice as large, so the tiles must shrink to fit the same shared memory.
    if query.dtype == torch.float32:
        rows //= 2
        keys //= 2
    width = triton_size(head_size)
    layout = {"HEAD": head_size, "WIDTH": width, "BLOCK": block, "X": x, "KEYS": keys}
    output = query.new_empty(query.shape)

    part_size = tokens * heads * (width + 4)
    split_keys = round_up(_keys_in_a_share(batch, rows, part_size), keys)
    splits = max(1, math.ceil(batch.lengths.max_context / split_keys))
    parts = query.new_empty(splits * part_size if splits > 1 else 1, dtype=torch.float32)

    tile_size = count * kv_heads * keys * width
    packed_tiles = _tiles_worth_packing(batch, keys, tile_size)
    packed = output  # if no keys are packed, the kernel never reads this, but still needs a tensor of the right type
    if packed_tiles:
        packed = key.new_empty(packed_tiles * tile_size)
        paged_triton.pack[packed_tiles, kv_heads, count](
            key_cache, tables, batch.context_lens, packed, tables.shape[1], **layout
        )

    paged_triton.attend[kv_heads * splits, math.ceil(batch.lengths.max_query * group / rows), count](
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
        paged_triton.combine[(tokens * heads,)](parts, output, splits, HEAD=head_size, WIDTH=width, SHARES=16)
    return output


def triton_size(size: int) -> int:
    """Return the least size from `size` on that Triton multiplies: a power of two, and at least 16."""
    return max(16, 1 << (size - 1).bit_length())


def _keys_in_a_share(batch: Batch, rows: int, part_size: int) -> int:
    """Return how many cached keys one Triton program takes.

    That is the whole context, unless there would be too few programs to keep all the card's processors busy.
    """
    kv_heads = batch.key.shape[1]
    group = batch.query.shape[1] // kv_heads
    programs = kv_heads * sum(math.ceil(new * group / rows) for new in batch.lengths.queries)
    shares_that_fit = (settings.SCRATCH_MIB << 20) // 4 // (4 * part_size)
    shares = max(1, min(processors(batch.query.device) // programs, shares_that_fit))
    return max(FEWEST_KEYS, math.ceil(batch.lengths.max_context / shares))


def _tiles_worth_packing(batch: Batch, keys: int, tile_size: int) -> int:
    """Return how many tiles of keys to copy into a dense tensor first, from which they load faster.

    The copy pays only if many programs read each key, and it must fit in the scratch memory.
    """
    group = batch.query.shape[1] // batch.key.shape[1]
    if batch.lengths.max_query * group < PACKING_ROWS:
        return 0
    tiles_that_fit = (settings.SCRATCH_MIB << 20) * 2 // 3 // (tile_size * batch.key.element_size())
    return min(batch.lengths.max_context // keys, tiles_that_fit)


def _with_dense_heads(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor with each token's heads next to each other in memory.

    A slice of the QKV projection is like that already, and isn't copied.
    """
    return tensor if tensor.stride()[1:] == (tensor.shape[2], 1) else tensor.contiguous()
