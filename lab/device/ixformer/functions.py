"""vLLM's two compiled operators on the paged cache, in PyTorch.

Keys are [blocks, kv_heads, head / x, block, x], and values [blocks, kv_heads, head, block].
"""

import torch
from torch import Tensor


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, cache_dtype: str, *_scales: float
) -> None:
    if cache_dtype != "auto":
        raise NotImplementedError(f"the virtual device has no {cache_dtype} cache")
    _, kv_heads, groups, block_size, x = key_cache.shape
    used = slots >= 0
    blocks, offsets = slots[used] // block_size, slots[used] % block_size
    key_cache[blocks, :, :, offsets] = key[used].reshape(-1, kv_heads, groups, x)
    value_cache[blocks, :, :, offsets] = value[used]


def paged_attention_v1(
    out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _kv_heads_or_mapping: object,
    scale: float,
    block_tables: Tensor,
    lengths: Tensor,
    block_size: int,
    _max_length: int,
    alibi_slopes: Tensor | None,
    *_release_only: object,
) -> None:
    _, kv_heads, head_size, _ = value_cache.shape
    for row, length in enumerate(lengths.tolist()):
        blocks = block_tables[row, : -(-length // block_size)].long()
        keys = key_cache[blocks].permute(1, 0, 3, 2, 4).reshape(kv_heads, -1, head_size)[:, :length].float()
        values = value_cache[blocks].permute(1, 0, 3, 2).reshape(kv_heads, -1, head_size)[:, :length].float()
        scores = query[row].reshape(kv_heads, -1, head_size).float() @ keys.transpose(1, 2) * scale
        if alibi_slopes is not None:
            scores += alibi_slopes.to(out.device).view(kv_heads, -1, 1) * torch.arange(1 - length, 1, device=out.device)
        out[row] = (scores.softmax(-1) @ values).flatten(0, 1)
