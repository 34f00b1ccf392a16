"""Prefill by matrix products in the model's 16-bit type, with float32 for whatever those can't do well enough.

A product sums in float32 and rounds once, to 11 bits in float16. That is too coarse for a score far from zero. So each
row's scores are shifted inside the product, by a number that puts those that matter near zero.

- half_keys.py copies the keys and values, and adds columns with the constants of half_patterns.py.
- half_rows.py multiplies rows of queries with them. A row is one query head of one token.
- half_doubt.py estimates each row's rounding error from the products with the added columns.
- half_panel.py guesses each row's shift, and measures it where the guess was wrong. Rows whose estimated error is
  still too large are computed again by float32.py.
"""

from __future__ import annotations

import torch

from ..batch import Batch
from . import float32, last_block
from .half_panel import TokenPanel, first_keys, most_tokens
from .half_rows import OutOfRange
from .products import SumsInFloat32
from .sequences import PagedSequence, sequences

# With fewer rows or scores than this, float32 is faster, since the 16-bit products take time to set up.
FEWEST_ROWS = 512
FEWEST_SCORES = 1 << 26


def run(batch: Batch) -> torch.Tensor:
    """Return the attention of the new tokens. Last blocks, and sequences with little work, are done in float32."""
    output = torch.empty_like(batch.query)
    for sequence in sequences(batch):
        last_block.fill(output, sequence)
        end = last_block.start(sequence)
        rows = (end - sequence.context) * batch.query.shape[1]
        mean_keys = (sequence.context + end) // 2
        if rows >= FEWEST_ROWS and rows * mean_keys >= FEWEST_SCORES:
            _fill(output, sequence, end)
        else:
            float32.fill(output, sequence, sequence.context, end)
    return output


def attend(batch: Batch) -> torch.Tensor:
    """Return the attention of all tokens by this kernel alone, however few they are."""
    output = torch.empty_like(batch.query)
    for sequence in sequences(batch):
        _fill(output, sequence, sequence.length)
    return output


def _fill(output: torch.Tensor, sequence: PagedSequence, end: int) -> None:
    """Write the attention of the new tokens before position `end`."""
    begin = min(end, max(sequence.context, first_keys(sequence)))
    float32.fill(output, sequence, sequence.context, begin)
    step = most_tokens(sequence)
    for first in range(begin, end, step):
        last = min(first + step, end)
        if not _fill_panel(output, sequence, first, last):
            float32.fill(output, sequence, first, last)


def _fill_panel(output: torch.Tensor, sequence: PagedSequence, first: int, last: int) -> bool:
    """Try to write these tokens' attention by 16-bit products. Return False if their scores are too large for that.

    In both cases the `TokenPanel` is freed on return, so that float32 has its memory.
    """
    try:
        with SumsInFloat32(output.dtype):
            TokenPanel(sequence, first, last).fill(output)
    except OutOfRange:
        return False
    return True
