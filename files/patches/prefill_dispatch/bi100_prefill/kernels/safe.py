"""The last resort for prefill, which may run without a probe: float32 matrix products and a running softmax.

It uses the same kinds of operation as the code that operators already run on a BI-V100.
"""

from __future__ import annotations

import torch

from ..batch import Batch
from . import float32, last_block
from .sequences import sequences


def run(batch: Batch, scale: float | None = None) -> torch.Tensor:
    """Return the attention of the new tokens. Each sequence's last block is computed apart, as in every kernel."""
    output = torch.empty_like(batch.query)
    for sequence in sequences(batch, scale):
        float32.fill(output, sequence, sequence.context, last_block.start(sequence))
        last_block.fill(output, sequence)
    return output


def attend(batch: Batch) -> torch.Tensor:
    """Return the attention of all tokens by this kernel alone."""
    output = torch.empty_like(batch.query)
    for sequence in sequences(batch):
        float32.fill(output, sequence, sequence.context, sequence.length)
    return output
