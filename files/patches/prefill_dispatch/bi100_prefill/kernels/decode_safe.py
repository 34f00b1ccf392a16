"""The decode that needs no probe: float32 matrix products and a running softmax."""

from __future__ import annotations

import torch

from ..batch import DecodeStep
from . import float32
from .sequences import PagedSequence


def run(step: DecodeStep) -> torch.Tensor:
    """Return the attention of each sequence's query over its cached keys and values."""
    _, kv_heads, head_size, _ = step.value_cache.shape
    output = step.query.new_empty(step.query.shape)
    for index, length in enumerate(step.lengths):
        sequence = PagedSequence(step, index, start=index, context=length, length=length, scale=step.scale)
        query = step.query[index].view(kv_heads, 1, -1, head_size)
        position = torch.arange(length - 1, length, device=query.device)
        result = float32.attend(sequence, query, position, range(length - 1, length), float32.budget())
        output[index] = result.view(-1, head_size)
    return output
