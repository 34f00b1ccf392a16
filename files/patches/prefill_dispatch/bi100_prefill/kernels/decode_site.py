"""The forward_decode that a site has written into its own paged_attn.py."""

from __future__ import annotations

from typing import Any

import torch
import vllm._custom_ops as ops

from .. import own
from ..batch import DecodeStep

_forward: Any = own.forward_decode()


def run(step: DecodeStep) -> torch.Tensor:
    """Call the site's forward_decode, and make it raise if it calls the vendor's kernel.

    The site's code may use that kernel for sequences longer than bi100_decode_limit, where it may hang the card.
    """
    longest = max(step.lengths)

    def refuse(*_arguments: object, **_keywords: object) -> None:
        raise RuntimeError(f"it leaves {longest} tokens to the vendor's kernel, which is above bi100_decode_limit")

    vendors = ops.paged_attention_v1
    ops.paged_attention_v1 = refuse
    try:
        return _forward(
            step.query,
            step.key_cache,
            step.value_cache,
            step.block_tables,
            step.seq_lens,
            longest,
            step.kv_cache_dtype,
            step.head_mapping,
            step.scale,
            step.alibi_slopes,
            step.k_scale,
            step.v_scale,
        )
    finally:
        ops.paged_attention_v1 = vendors
