"""PagedAttention.forward_decode: keep long sequences away from the vendor's kernel, and leave evidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import settings
from .batch import Step
from .catalog import decode_candidates
from .router import Router
from .runtime import Runtime


class DecodeDispatcher:
    """`original` is the tree's own forward_decode, which keeps every step up to bi100_decode_limit."""

    def __init__(self, original: Callable[..., torch.Tensor], runtime: Runtime | None = None) -> None:
        self._original = original
        self._runtime = runtime or Runtime.from_stamp()
        self._router = Router("decode", decode_candidates, self._runtime)
        self._seq_lens: torch.Tensor | None = None
        self._lengths: Sequence[int] = ()

    def forward_decode(
        self,
        query: torch.Tensor,
        key_cache: torch.Tensor,
        value_cache: torch.Tensor,
        block_tables: torch.Tensor,
        seq_lens: torch.Tensor,
        max_seq_len: int,
        kv_cache_dtype: str,
        num_kv_heads: torch.Tensor | int,  # the vendor passes each head's KV head
        scale: float,
        alibi_slopes: torch.Tensor | None,
        k_scale: float,
        v_scale: float,
        **blocksparse: Any,
    ) -> torch.Tensor:
        tensors = query, key_cache, value_cache, block_tables, seq_lens
        # While a CUDA graph is captured, max_seq_len is only a bound, and nothing may be copied to the host.
        ours = max_seq_len > settings.DECODE_LIMIT and not blocksparse and not _capturing(query)
        if ours or self._router.changed:
            if ours and seq_lens is not self._seq_lens:  # vLLM hands the same tensor to every layer of a step
                self._seq_lens, self._lengths = seq_lens, [max_seq_len] if len(query) == 1 else seq_lens.tolist()
                self._router.changed = True
            step = Step(*tensors, self._lengths, num_kv_heads, scale, kv_cache_dtype, alibi_slopes, k_scale, v_scale)
            route = self._router.route(step)
            if ours:
                _check_table(step, max_seq_len)
                _, output = self._router.serve(route, step)
            if self._router.changed:
                self._runtime.evidence.write(decode=self._router.summary() | {"limit": settings.DECODE_LIMIT})
        if ours:
            return output
        return self._original(
            *tensors, max_seq_len, kv_cache_dtype, num_kv_heads, scale, alibi_slopes, k_scale, v_scale, **blocksparse
        )


def _capturing(query: torch.Tensor) -> bool:
    return query.is_cuda and torch.cuda.is_current_stream_capturing()


def _check_table(step: Step, longest: int) -> None:
    width, block = step.block_tables.shape[1], step.value_cache.shape[3]
    if longest > width * block:
        raise ValueError(f"The block table is too narrow: {width} blocks of {block} tokens can't hold {longest}.")
