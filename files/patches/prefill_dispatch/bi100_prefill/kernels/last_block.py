"""Compute the attention of the tokens in a sequence's last block, in the same way for every kernel.

The last of these tokens gives a prompt's first output token. They are also the only ones that vLLM computes again when
the whole prompt is in the prefix cache. So every kernel of ours leaves them to this float32 code, whose tensor shapes
depend only on the block's position. Given the same keys and values, the result has the same bits whether the earlier
tokens are cached or new, however they were cut into chunks, and whatever else is in the batch.
"""

from __future__ import annotations

import torch

from ..batch import Batch
from . import float32
from .sequences import PagedSequence, sequences


def start(sequence: PagedSequence) -> int:
    """Return the position of the first new token that `fill` writes."""
    return max(sequence.context, sequence.last_block)


def fill(output: torch.Tensor, sequence: PagedSequence) -> None:
    """Write the attention of the sequence's new tokens in its last block. The queries are padded to the whole block."""
    begin = start(sequence)
    span = range(sequence.last_block, sequence.last_block + sequence.block_size)
    new = slice(begin - span.start, sequence.length - span.start)
    query = sequence.tokens(sequence.batch.query, begin, sequence.length)
    kv_heads, _, sharing, head_size = query.shape
    padded = query.new_zeros((kv_heads, len(span), sharing, head_size), dtype=torch.float32)
    padded[:, new] = query
    positions = torch.arange(span.start, span.stop, device=query.device)
    result = float32.attend(sequence, padded, positions, span, float32.budget())
    sequence.tokens(output, begin, sequence.length).copy_(result[:, new])


def overwrite(output: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Compute every sequence's last block again, write it over the kernel's `output`, and return that.

    This is for kernels that can't be told to skip those tokens.
    """
    for sequence in sequences(batch):
        fill(output, sequence)
    return output
