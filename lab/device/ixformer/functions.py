"""ixformer's operators in PyTorch, with the names and parameters that operators have listed from a BI-V100."""

import os

from paged_cache import decode as _decode
from torch import Tensor
from torch.nn import functional as _torch

__all__ = [
    "fused_add_rms_norm",
    "gelu_and_mul",
    "linear",
    "rms_norm",
    "silu_and_mul",
    "vllm_cache_ops_reshape_and_cache",
    "vllm_copy_cache",
    "vllm_rotary_embedding_neox",
    "vllm_single_query_cached_kv_attention",
    "vllm_swap_blocks",
]


def _into(output: Tensor | None, result: Tensor) -> Tensor:
    """Return the result, copied into `output` if there is one."""
    return result if output is None else output.copy_(result)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, output: Tensor | None = None) -> Tensor:
    return _into(output, _torch.linear(input, weight, bias))


def silu_and_mul(input: Tensor, output: Tensor | None = None) -> Tensor:
    gate, up = input.chunk(2, -1)
    return _into(output, _torch.silu(gate) * up)


def gelu_and_mul(input: Tensor, output: Tensor | None = None) -> Tensor:
    gate, up = input.chunk(2, -1)
    return _into(output, _torch.gelu(gate) * up)


def rms_norm(input: Tensor, weight: Tensor, output: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    wide = input.float()
    return _into(output, (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(input.dtype) * weight)


def fused_add_rms_norm(input: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-5) -> None:
    rms_norm(residual.add_(input), weight, input, eps)


def vllm_rotary_embedding_neox(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool = True
) -> None:
    """Rotate the queries and keys in place, by the angles of their positions."""
    cos, sin = cos_sin_cache[positions].unsqueeze(-2).chunk(2, -1)
    for tensor in (query, key):
        turned = tensor.view(*positions.shape, -1, head_size)[..., : cos_sin_cache.shape[-1]]
        if is_neox_style:
            x, y = turned.chunk(2, -1)
        else:
            x = turned[..., ::2]
            y = turned[..., 1::2]
        new_x = x * cos - y * sin
        new_y = y * cos + x * sin
        x[:] = new_x
        y[:] = new_y


def vllm_cache_ops_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    """Write each token's key and value into its slot of the paged cache. A negative slot marks padding."""
    if key_cache.dtype != key.dtype:
        raise NotImplementedError(f"the virtual device has no cache of {key_cache.dtype} for keys of {key.dtype}")
    _, kv_heads, groups, block_size, x = key_cache.shape
    used = slot_mapping >= 0
    slots = slot_mapping[used].long()
    blocks = slots // block_size
    offsets = slots % block_size
    key_cache[blocks, :, :, offsets] = key[used].reshape(-1, kv_heads, groups, x)
    value_cache[blocks, :, :, offsets] = value[used]


def vllm_single_query_cached_kv_attention(
    output: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    head_mapping: Tensor,
    scale: float,
    block_tables: Tensor,
    context_lens: Tensor,
    block_size: int,
    max_context_len: int,
    alibi_slopes: Tensor | None = None,
) -> None:
    """Write the V1 decode into `output`. At lengths where the card is said to hang, raise instead."""
    if not isinstance(head_mapping, Tensor):
        raise TypeError(f"head_mapping must be a tensor with the KV head of each query head, not {head_mapping!r}")
    longest = max(max_context_len, *context_lens.tolist())
    limit = int(os.environ["BI100_LAB_DECODE_LIMIT"])
    if longest > limit:
        raise RuntimeError(f"V1 decode of {longest} tokens would hang: the virtual device's limit is {limit}")
    _decode(output, query, key_cache, value_cache, scale, block_tables, context_lens, alibi_slopes)


def vllm_copy_cache(key_caches: list[Tensor], value_caches: list[Tensor], block_mapping: dict[int, list[int]]) -> None:
    for cache in (*key_caches, *value_caches):
        for source, destinations in block_mapping.items():
            cache[destinations] = cache[source].clone()


def vllm_swap_blocks(src: Tensor, dst: Tensor, mapping: dict[int, int]) -> None:
    for source, destination in mapping.items():
        dst[destination].copy_(src[source])
