"""The one operator of xformers that vLLM calls."""

from __future__ import annotations

import torch

from . import fmha
from .fmha.attn_bias import AttentionBias


def memory_efficient_attention_forward(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_bias: AttentionBias,
    p: float,
    scale: float,
    op: fmha.flash.FwOp | None = None,
) -> torch.Tensor:
    """Return dense attention, computed in float32.

    The tensors are [1, tokens, heads, size]. The heads may be in two dimensions, and the keys may have fewer.
    """
    q, k, v = (tensor[0].flatten(1, -2).transpose(0, 1).float() for tensor in (query, key, value))
    k, v = (tensor.repeat_interleave(len(q) // len(tensor), dim=0) for tensor in (k, v))
    scores = q @ k.transpose(1, 2) * scale + attn_bias.materialize().to(q.device)
    return (scores.softmax(-1) @ v).transpose(0, 1).reshape(query.shape).to(query.dtype)
