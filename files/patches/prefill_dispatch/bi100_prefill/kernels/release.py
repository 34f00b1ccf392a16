"""vLLM's own Triton kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module

import torch
import vllm.attention.ops.prefix_prefill as prefix_prefill

from ..batch import Batch
from . import last_block


def run(batch: Batch, block: int = 0, warps: int = 0) -> torch.Tensor:
    """Return the attention of the new tokens, with each sequence's last block done in float32."""
    return last_block.overwrite(attend(batch, block, warps), batch)


def attend(batch: Batch, block: int = 0, warps: int = 0) -> torch.Tensor:
    """Return the attention of all tokens by this kernel alone.

    `block` and `warps` set its tile size and its warps, which needs the patch triton_tiles. With 0, vLLM chooses them.
    """
    output = torch.empty_like(batch.query)
    with _tiles(block, warps) if block else nullcontext():
        prefix_prefill.context_attention_fwd(
            batch.query,
            batch.key,
            batch.value,
            output,
            batch.kv_cache_dtype,
            batch.key_cache,
            batch.value_cache,
            batch.block_tables,
            batch.query_start_loc[:-1],
            batch.seq_lens,
            batch.context_lens,
            batch.lengths.max_query,
            batch.k_scale,
            batch.v_scale,
            batch.alibi_slopes,
            batch.sliding_window,
        )
    return output


@contextmanager
def _tiles(block: int, warps: int) -> Iterator[None]:
    """Give vLLM's kernel these sizes of tile for the length of a call."""
    tiles = vars(import_module("vllm.bi100_tiles"))
    before = tiles["BLOCK"], tiles["NUM_WARPS"]
    tiles.update(BLOCK=block, NUM_WARPS=warps)
    try:
        yield
    finally:
        tiles["BLOCK"], tiles["NUM_WARPS"] = before
