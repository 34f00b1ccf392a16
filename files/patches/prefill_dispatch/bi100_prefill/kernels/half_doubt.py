"""Estimate how much rounding to 16 bits may have spoilt each row's sum over a stretch of keys.

A row's doubt is the square of the size that its result must have for those errors to be negligible in it. A size is the
root of the elements' mean square. A term is one key's weight times its value. A shifted score of 0 has the weight 1.

The limits are fitted to keep a row within four times the error of `safe`. benchmarks/prefill_search.py tries them.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import torch

from .half_patterns import GAIN, SIGNS

# How many times as large as a row's result its parts may be, since their rounding errors remain where they cancel.
MOST_CANCELLING = 2.0  # its terms, whose errors are independent
MOST_CANCELLING_OF_STRETCHES = 2.5  # its sum over one stretch, which is rounded as a whole
MOST_CANCELLING_OF_GROUPS = 10.0  # its sums over repeated tokens, which share a little error in spite of the dither

# The smaller a weight, the further its score is from zero, and the more coarsely that is rounded. So a result must not
# be made of weights below LEAST_WEIGHT. The limit is higher where their errors can't average out: if the values vary in
# few directions, or if one term stands out.
LEAST_WEIGHT = 1 / 70
LEAST_WEIGHT_IN_ONE_DIRECTION = 1.2
LEAST_WEIGHT_OF_ONE_TERM = 1 / 6
LARGEST_SMALL_TERM = 1 / 4  # as a share of the largest value. No term of a small weight stands out in a larger result

# Underflow takes up to 2**-25 from each weight. That matters in a result below one of these.
SHARE_OF_LARGEST = 1 / 256  # of the largest value
SHARE_OF_COMMON = 2**-13 / 3  # for each key, of what the values have in common, where the losses add up
LEAST_RESULT = 2**-14 / GAIN  # below this, the result itself underflows

SAMPLED_VALUES = 128


class Spread(NamedTuple):
    """How a stretch's values lie, for each KV head."""

    inverse_directions: torch.Tensor  # 1 over the number of directions in which they vary
    mean_square: torch.Tensor  # the squared size of their mean
    direction_square: torch.Tensor  # their variance along one of those directions, as a squared size


class Doubt:
    """The estimate for a stretch with these `values`, which are [kv_heads, keys, head], and their `sizes`.

    `least` is for each KV head a lower bound on every row's doubt, below which underflow would matter.
    """

    def __init__(self, values: torch.Tensor, sizes: torch.Tensor) -> None:
        spread = _spread(values)
        largest_square = sizes.amax(1, keepdim=True).pow(2)
        one_loss = largest_square * SHARE_OF_LARGEST**2
        all_losses = (spread.mean_square + spread.direction_square).mul_((values.shape[1] * SHARE_OF_COMMON) ** 2)
        self.least = torch.maximum(one_loss, all_losses).clamp(min=LEAST_RESULT**2)
        self._least_weight = (spread.inverse_directions * LEAST_WEIGHT_IN_ONE_DIRECTION).add_(LEAST_WEIGHT)
        self._negative_largest_term = largest_square * -(LARGEST_SMALL_TERM**2)
        self._group_square = (spread.direction_square * spread.inverse_directions).div_(MOST_CANCELLING_OF_GROUPS**2)

    def of_rows(
        self, sums: torch.Tensor, total: torch.Tensor, signed: torch.Tensor, squared: torch.Tensor
    ) -> torch.Tensor:
        """Return each row's doubt: the largest of the estimates for each cause of error.

        The arguments are the weighted sums of the values, of ones, of the signed sizes and of the squared sizes, with
        the gains that half_keys.py gives them.
        """
        squares_over_weights = squared.float().div_(GAIN**2)  # the sum of each term's square divided by its weight
        cancelling_terms = _squared_norm(signed).div_(SIGNS * (MOST_CANCELLING * GAIN) ** 2)
        cancelling_stretches = _squared_norm(sums).div_(sums.shape[2] * (MOST_CANCELLING_OF_STRETCHES * GAIN) ** 2)
        cancelling_groups = (total / GAIN).pow(2).mul_(self._group_square)
        small_weights = squares_over_weights * self._least_weight
        # The smaller of two bounds. Operators' code never launches `minimum`, so this is the `maximum` of negatives.
        one_term = torch.maximum(squares_over_weights * -LEAST_WEIGHT_OF_ONE_TERM, self._negative_largest_term).mul_(-1)
        estimates = cancelling_terms, cancelling_stretches, cancelling_groups, small_weights, one_term
        return reduce(torch.maximum, estimates)


def _spread(values: torch.Tensor) -> Spread:
    """Return the spread of a sample of the values."""
    sample = values[:, :: max(1, values.shape[1] // SAMPLED_VALUES)].float()
    _, count, head_size = sample.shape
    mean = sample.mean(1, keepdim=True)
    deviation = sample.sub_(mean).norm(dim=(1, 2), keepdim=True)
    sample.div_(deviation.clamp(min=1e-20))
    inverse_directions = torch.bmm(sample, sample.mT).pow(2).sum((1, 2), keepdim=True)
    variance = deviation.pow(2).div_(count * head_size)
    return Spread(inverse_directions, _squared_norm(mean).div_(head_size), variance.mul_(inverse_directions))


def _squared_norm(columns: torch.Tensor) -> torch.Tensor:
    return columns.norm(dim=2, keepdim=True, dtype=torch.float32).pow(2)
