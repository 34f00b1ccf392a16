"""Decode attention over vLLM's paged cache, in PyTorch.

Keys are [blocks, kv_heads, head / x, block, x], and values [blocks, kv_heads, head, block].
"""

import torch
from torch import Tensor


def decode(
    out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    scale: float,
    block_tables: Tensor,
    lengths: Tensor,
    alibi_slopes: Tensor | None,
) -> None:
    """Write into `out` the attention of each sequence's one query over its cached keys and values."""
    _, kv_heads, head_size, block_size = value_cache.shape
    for row, length in enumerate(lengths.tolist()):
        block_count = (length + block_size - 1) // block_size
        blocks = block_tables[row, :block_count].long()
        keys = key_cache[blocks].permute(1, 0, 3, 2, 4).reshape(kv_heads, -1, head_size)[:, :length].float()
        values = value_cache[blocks].permute(1, 0, 3, 2).reshape(kv_heads, -1, head_size)[:, :length].float()
        scores = query[row].reshape(kv_heads, -1, head_size).float() @ keys.transpose(1, 2) * scale
        if alibi_slopes is not None:
            scores += alibi_slopes.to(out.device).view(kv_heads, -1, 1) * torch.arange(1 - length, 1, device=out.device)
        out[row] = (scores.softmax(-1) @ values).flatten(0, 1)
