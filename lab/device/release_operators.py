"""The release's compiled operators on the paged cache, with the arguments that vLLM gives them."""

from typing import Any

import paged_cache
from ixformer import functions
from torch import Tensor

__all__ = ["copy_blocks", "paged_attention_v1", "paged_attention_v2", "reshape_and_cache", "swap_blocks"]


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_dtype_and_scales: object
) -> None:
    functions.vllm_cache_ops_reshape_and_cache(key, value, key_cache, value_cache, slots)


def paged_attention_v1(out: Tensor, query: Tensor, key_cache: Tensor, value_cache: Tensor, *rest: Any) -> None:
    _kv_heads, scale, block_tables, lengths, _block_size, _max_length, alibi_slopes, *_ = rest
    paged_cache.decode(out, query, key_cache, value_cache, scale, block_tables, lengths, alibi_slopes)


def paged_attention_v2(out: Tensor, _sums: Tensor, _maxima: Tensor, _parts: Tensor, *rest: Any) -> None:
    paged_attention_v1(out, *rest)


def copy_blocks(key_caches: list[Tensor], value_caches: list[Tensor], pairs: Tensor) -> None:
    for source, destination in pairs.tolist():
        functions.vllm_copy_cache(key_caches, value_caches, {source: [destination]})


def swap_blocks(src: Tensor, dst: Tensor, pairs: Tensor) -> None:
    for source, destination in pairs.tolist():
        functions.vllm_swap_blocks(src, dst, {source: destination})
