"""The prefill that a site has written into its own paged_attn.py."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import torch

from .. import own
from ..batch import Batch


def run(batch: Batch, inner: bool = False) -> torch.Tensor:
    """Call the site's whole forward_prefix as vLLM does, or with `inner` its _forward_prefix_pytorch."""
    function, takes_flag = _function(inner)
    tokens = batch.query, batch.key, batch.value
    pages = batch.key_cache, batch.value_cache, batch.block_tables
    lengths = batch.query_start_loc, batch.seq_lens, batch.context_lens
    if inner:
        return function(*tokens, *pages, *lengths)
    keywords = {}
    if takes_flag and batch.is_causal_decoder is not None:
        keywords["is_causal_decoder"] = batch.is_causal_decoder
    return function(
        *tokens,
        batch.kv_cache_dtype,
        *pages,
        *lengths,
        batch.lengths.max_query,
        batch.alibi_slopes,
        batch.sliding_window or None,
        batch.k_scale,
        batch.v_scale,
        **keywords,
    )


@cache
def _function(inner: bool) -> tuple[Any, bool]:
    """Return the function, and whether it takes is_causal_decoder."""
    function: Any = own.prefix_fallback() if inner else own.forward_prefix()
    return function, "is_causal_decoder" in inspect.signature(function).parameters
