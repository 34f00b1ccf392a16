"""The prefill that a site has written into its own paged_attn.py."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import torch

from .. import own
from ..batch import Batch


def run(batch: Batch, inner: bool = False) -> torch.Tensor:
    """Its whole forward_prefix, with the arguments that vLLM gave; with `inner`, its _forward_prefix_pytorch."""
    function, takes_flag = _function(inner)
    if inner:
        return function(*batch[:9])
    passes_flag = takes_flag and batch.is_causal_decoder is not None
    return function(
        *batch[:3],
        batch.kv_cache_dtype,
        *batch[3:9],
        batch.lengths.max_query,
        batch.alibi_slopes,
        batch.sliding_window or None,
        batch.k_scale,
        batch.v_scale,
        **{"is_causal_decoder": batch.is_causal_decoder} if passes_flag else {},
    )


@cache
def _function(inner: bool) -> tuple[Any, bool]:
    function: Any = own.prefix_fallback() if inner else own.forward_prefix()
    return function, "is_causal_decoder" in inspect.signature(function).parameters
