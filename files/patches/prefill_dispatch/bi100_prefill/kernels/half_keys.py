"""A stretch of consecutive keys and values of one sequence, copied in 16 bits, with extra columns on each.

The keys' extra columns are constants. In the product they multiply the shift that half_rows.py puts in the queries'
extra columns, and so subtract it from each score.

The values' extra columns make the product of weights and values also yield several sums of the weights. From those, a
row's largest weight and its rounding error are estimated. Reading all the weights again would give both exactly, but
would make the kernel a quarter slower.

A row's doubt is the square of the size that its result must have for rounding errors to be negligible in it.
"""

from __future__ import annotations

from functools import cached_property

import torch

from .half_patterns import ALIGNMENT, BUCKETS, SIGNS, patterns
from .sequences import PagedSequence, round_up

PITCH = 64  # rows of queries and keys start on a cache line
GAIN = 1 / 16  # of the product of weights and values, which keeps the sums of usual values in the range of float16

# The values' columns. A value's size is the root of its elements' mean square.
VALUE_COLUMNS = BUCKETS + SIGNS + 1  # the last has each value's size squared, times GAIN

# The limits below keep a row within four times the error of `safe`. `benchmarks/prefill_search.py` tries them.
MOST_CANCELLING = 2.0  # rounding errors grow with a row's terms, so these must not be much larger than its result
MOST_EXCESS = 2.5  # nor must its sum over one stretch, which is rounded before it may cancel with another's
# The smaller a weight, the further its score is from zero, and the more coarsely that is rounded. So a result must not
# be made of weights below LEAST_WEIGHT, and the limit is higher where their errors can't average out: if the values
# vary in few directions, or if one term stands out.
LEAST_WEIGHT = 1 / 70
LEAST_WEIGHT_IN_ONE_DIRECTION = 1.2
LEAST_WEIGHT_OF_ONE_TERM = 1 / 6
LARGEST_SMALL_TERM = 1 / 4  # as a share of the largest value. In a larger result, no term of a small weight stands out
SHARE_OF_LARGEST = 1 / 256  # a result below this share of the largest value may have lost weights to underflow
LEAST_RESULT = 2**-14 / GAIN  # below this, the result itself underflows


def padded_size(head_size: int) -> int:
    """Return the room that a query or a key takes with its columns."""
    return round_up(head_size + ALIGNMENT, PITCH)


class Keys:
    """`count` keys and values from position `first` on, with their extra columns. `count` is whole blocks.

    The methods take `parts`, the product of some rows' softmax weights with `values`, as [kv_heads, rows, columns].
    """

    def __init__(self, sequence: PagedSequence, first: int, count: int) -> None:
        _, kv_heads, head_size, _ = sequence.batch.value_cache.shape
        query = sequence.batch.query
        self.first = first
        self.count = count
        self.head_size = head_size
        self.keys = query.new_empty((kv_heads, count, padded_size(head_size)))[..., : head_size + ALIGNMENT]
        self._with_columns = query.new_empty((kv_heads, head_size + VALUE_COLUMNS, count)).mT
        self._values = self._with_columns[..., :head_size]
        sequence.read(first, self.keys[..., :head_size], self._values)
        self._patterns = patterns(query.dtype, query.device, sequence.scale)
        self.keys[..., head_size:].copy_(self._patterns.key_columns[:count])

    @cached_property
    def values(self) -> torch.Tensor:
        """The values with their extra columns.

        The columns are filled on first use. By then the card is busy with a product, which hides the time of their
        launches.
        """
        _, factors, buckets, signs = self._patterns
        self._values.mul_(factors[: self.count])
        columns = self._with_columns[..., self.head_size :].split([BUCKETS, SIGNS, 1], dim=2)
        columns[0].copy_(buckets[: self.count])
        torch.mul(self._sizes, signs[: self.count], out=columns[1])
        torch.mul(self._sizes, self._sizes * GAIN, out=columns[2])
        return self._with_columns

    def total(self, parts: torch.Tensor) -> torch.Tensor:
        """Return each row's sum of weights, times GAIN."""
        return self._buckets(parts).sum(2, keepdim=True, dtype=torch.float32)

    def peaks(self, parts: torch.Tensor) -> torch.Tensor:
        """Return an estimate of each row's largest weight under any KV head, times GAIN.

        It is the mean weight, plus by how much the fullest bucket exceeds the mean bucket.
        """
        fullest = self._buckets(parts).amax(2, keepdim=True)
        return torch.sub(fullest, self.total(parts), alpha=1 / BUCKETS - 1 / self.count).amax((0, 2))

    def doubt(self, parts: torch.Tensor) -> torch.Tensor:
        """Return each row's doubt from these keys: the largest of the estimates for each cause of error."""
        sums, _, signed, squared = parts.split([self.head_size, BUCKETS, SIGNS, 1], dim=2)
        cancelling_terms = _squared_norm(signed).div_(SIGNS * (MOST_CANCELLING * GAIN) ** 2)
        rounded_sum = _squared_norm(sums).div_(self.head_size * (MOST_EXCESS * GAIN) ** 2)
        # Each term's square, divided by its weight.
        squares = squared.float().div_(GAIN**2)
        small_weights = torch.maximum(squares * self._least_weight, self._doubt_of_one_term(squares))
        return torch.maximum(torch.maximum(cancelling_terms, rounded_sum), small_weights)

    @cached_property
    def least_doubt(self) -> torch.Tensor:
        """For each KV head, a lower bound on every row's doubt, below which underflow would matter."""
        return (self._largest_size * SHARE_OF_LARGEST).clamp(min=LEAST_RESULT).pow(2)

    def _doubt_of_one_term(self, squares: torch.Tensor) -> torch.Tensor:
        """Return the smaller of two bounds on the square of a term whose weight is small.

        The operators' code never launches `minimum`, so this takes the `maximum` of their negatives.
        """
        by_weights = squares * -LEAST_WEIGHT_OF_ONE_TERM
        by_values = self._largest_size.pow(2).mul_(-(LARGEST_SMALL_TERM**2))
        return torch.maximum(by_weights, by_values).mul_(-1)

    @cached_property
    def _sizes(self) -> torch.Tensor:
        return self._values.norm(dim=2, keepdim=True, dtype=torch.float32).mul_(self.head_size**-0.5)

    @cached_property
    def _largest_size(self) -> torch.Tensor:
        return self._sizes.amax(1, keepdim=True)

    @cached_property
    def _least_weight(self) -> torch.Tensor:
        """For each KV head, the least weight that a result may be made of.

        It is higher the fewer directions a sample of the values varies in.
        """
        sample = self._values[:, :: max(1, self.count // 128)].float()
        sample.sub_(sample.mean(1, keepdim=True))
        sample.div_(sample.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20))
        inverse_directions = torch.bmm(sample, sample.mT).pow(2).sum((1, 2), keepdim=True)
        return inverse_directions.mul_(LEAST_WEIGHT_IN_ONE_DIRECTION).add_(LEAST_WEIGHT)

    def _buckets(self, parts: torch.Tensor) -> torch.Tensor:
        return parts.narrow(2, self.head_size, BUCKETS)


def _squared_norm(columns: torch.Tensor) -> torch.Tensor:
    return columns.norm(dim=2, keepdim=True, dtype=torch.float32).pow(2)
