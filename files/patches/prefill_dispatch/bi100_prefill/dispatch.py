"""PagedAttention.forward_prefix: hand the call to the chosen kernel, and leave evidence."""

from __future__ import annotations

from collections import Counter

import torch

from .batch import Batch, Lengths
from .catalog import candidates
from .router import Router
from .runtime import Runtime


class Dispatcher:
    def __init__(self, runtime: Runtime | None = None) -> None:
        self._runtime = runtime or Runtime.from_stamp()
        self._router = Router("prefill", candidates, self._runtime)
        self._step: tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None] = (None, None, None)
        self._lengths = Lengths((), (), ())
        self._cached_calls: Counter[str] = Counter()

    def forward_prefix(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache_dtype: str,
        key_cache: torch.Tensor,
        value_cache: torch.Tensor,
        block_tables: torch.Tensor,
        query_start_loc: torch.Tensor,
        seq_lens_tensor: torch.Tensor,
        context_lens: torch.Tensor,
        max_query_len: int,
        alibi_slopes: torch.Tensor | None = None,
        sliding_window: int | None = None,
        k_scale: float = 1.0,
        v_scale: float = 1.0,
        is_causal_decoder: bool | None = None,  # passed by some sites' trees; attention is causal either way
    ) -> torch.Tensor:
        # vLLM builds these tensors anew for each step, and hands the same ones to every layer.
        step = self._step
        if step[0] is not query_start_loc or step[1] is not seq_lens_tensor or step[2] is not context_lens:
            self._lengths = Lengths.fetch(query_start_loc, seq_lens_tensor, context_lens)
            self._step = (query_start_loc, seq_lens_tensor, context_lens)
            self._router.changed = True
        lengths = self._lengths
        batch = Batch(
            query,
            key,
            value,
            key_cache,
            value_cache,
            block_tables,
            query_start_loc,
            seq_lens_tensor,
            context_lens,
            lengths,
            kv_cache_dtype,
            alibi_slopes,
            max(sliding_window or 0, 0),
            k_scale,
            v_scale,
            is_causal_decoder,
        )
        route = self._router.route(batch)
        geometry = route.geometry
        if lengths.max_context > block_tables.shape[1] * geometry.block_size:
            raise ValueError(
                f"The block table is too narrow: {block_tables.shape[1]} blocks of {geometry.block_size} tokens can't "
                f"hold a context of {lengths.max_context}. With chunked prefill and prefix caching both on, vLLM 0.6.3 "
                "does this unless the patch prefix_cache_fix is applied."
            )
        kernel, output = self._router.serve(route, batch)
        if lengths.max_context:
            self._cached_calls[kernel.name] += 1
        if self._router.changed:
            self._runtime.evidence.write(**self._router.summary(), cached_calls=self._cached_calls)
        return output
