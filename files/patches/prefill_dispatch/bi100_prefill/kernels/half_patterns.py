"""The constants that half_keys.py puts beside each key and value, and their layout.

Rounding errors average out only if they are independent, and equal scores are all rounded alike. So each key's score is
raised by a small offset of its own, the dither, and its value is multiplied by the factor that undoes this.

The constants are random, so that no regular pattern in a prompt lines up with them, and seeded, so that results repeat.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import torch

MOST_KEYS = 32768

# The keys' extra columns. In the product, the first ones multiply a query's shift, and the others multiply 1.
SHIFT_COLUMNS = 3  # three 16-bit numbers add up to a float32 exactly, even in bfloat16
DITHER_COLUMNS = 2
ALIGNMENT = 8  # matrix units want every size to be a multiple of 16 bytes, so zeros follow up to this many columns
SHIFT_UNIT = 4096.0  # what the shift's columns hold
DITHER_RANGE = 1 / 4  # a whole number of the steps to which any score that matters is rounded, so it adds no bias

GAIN = 1 / 16  # of the product of weights and values, which keeps the sums of usual values in the range of float16

# The values' extra columns.
BUCKETS = 32  # each key's weight goes into one of these. Together they sum the weights, and a large one stands out
SIGNS = 15  # each value's size, with random signs. The squares of these sums estimate the sum of the terms' squares


class Patterns(NamedTuple):
    """The constants of a stretch of keys. Every tensor has one row for each of MOST_KEYS keys."""

    key_columns: torch.Tensor
    factors: torch.Tensor  # which undo the dither, in float32
    buckets: torch.Tensor
    signs: torch.Tensor


@cache
def patterns(dtype: torch.dtype, device: torch.device, scale: float) -> Patterns:
    """Return the constants for scores of this type, which are products times `scale`."""
    generator = torch.Generator().manual_seed(0)
    own_bucket = torch.randperm(MOST_KEYS, generator=generator) % BUCKETS == torch.arange(BUCKETS)[:, None]
    signs = torch.randint(2, (SIGNS, MOST_KEYS), generator=generator) * 2 - 1
    dither = (torch.rand(MOST_KEYS, generator=generator, dtype=torch.float32) - 0.5) * DITHER_RANGE
    factors = torch.exp(-dither)

    key_columns = torch.zeros((MOST_KEYS, ALIGNMENT), dtype=dtype)
    key_columns[:, :SHIFT_COLUMNS] = SHIFT_UNIT
    dither_columns = torch.stack(_rounded_and_rest(dither / scale, dtype), dim=1)
    key_columns[:, SHIFT_COLUMNS : SHIFT_COLUMNS + DITHER_COLUMNS] = dither_columns

    rounded, rest = _rounded_and_rest(factors, dtype)
    buckets = own_bucket * rounded + own_bucket.roll(1, dims=0) * rest  # the next bucket takes what rounding left
    return Patterns(
        key_columns.to(device), factors[:, None].to(device), buckets.to(device).mT, signs.to(dtype).to(device).mT
    )


def _rounded_and_rest(numbers: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the numbers rounded to `dtype`, and what the rounding took from them."""
    rounded = numbers.to(dtype)
    return rounded, (numbers - rounded).to(dtype)
