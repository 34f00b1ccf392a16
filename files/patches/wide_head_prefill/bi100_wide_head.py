"""Prefill without a cache for heads larger than 128, on which the vendor's kernel is reported to fail."""

from itertools import accumulate
from typing import Any

import torch
from vllm.attention.backends.abstract import AttentionType
from vllm.bi100_prefill.batch import Batch, Lengths
from vllm.bi100_prefill.kernels import safe

WIDEST_DENSE_HEAD = 128
BLOCK_SIZE = 16  # vLLM's default. With it, a prompt's last block has the same bits here as after a cache hit


def applies(query: torch.Tensor, attn_type: AttentionType) -> bool:
    """Return whether this is a decoder's attention with heads too wide for the vendor's kernel."""
    return query.shape[-1] > WIDEST_DENSE_HEAD and attn_type == AttentionType.DECODER


def attend(impl: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, seq_lens: list[int]) -> torch.Tensor:
    """Return the attention that vLLM's XFormersImpl `impl` would, computed by our float32 kernel.

    These sequences have no cached tokens, and while vLLM starts there is no cache at all. So an empty tensor stands in
    for the cache, and only tells the kernel the block size.
    """
    unused = query.new_empty(0, key.shape[1], key.shape[2], BLOCK_SIZE)
    batch = Batch(
        query,
        key,
        value,
        key_cache=unused,
        value_cache=unused,
        block_tables=unused,
        query_start_loc=query.new_tensor([0, *accumulate(seq_lens)], dtype=torch.int32),
        seq_lens=unused,
        context_lens=unused,
        lengths=Lengths.packed(seq_lens, [0] * len(seq_lens)),
        alibi_slopes=impl.alibi_slopes,
        sliding_window=impl.sliding_window or 0,
    )
    return safe.run(batch, scale=impl.scale)
