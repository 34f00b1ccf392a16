"""A stretch of consecutive keys and values of one sequence, copied in 16 bits, with extra columns on each.

The keys' extra columns are constants. In the product they multiply the shift that half_rows.py puts in the queries'
extra columns, and so subtract it from each score. They also add the dither of half_patterns.py.

The values' extra columns make the product of weights and values also yield several sums of the weights. From those, a
row's largest weight and its rounding error are estimated. Reading all the weights again would give both exactly, but
would make the kernel a quarter slower.
"""

from __future__ import annotations

from functools import cached_property

import torch

from .half_doubt import Doubt
from .half_patterns import ALIGNMENT, BUCKETS, GAIN, SIGNS, patterns
from .sequences import PagedSequence, round_up

PITCH = 64  # rows of queries and keys start on a cache line
VALUE_COLUMNS = BUCKETS + SIGNS + 1  # the last has each value's size squared, times GAIN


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
        """The values, times the factors that undo the dither, with their extra columns.

        The columns are filled on first use. By then the card is busy with a product, which hides the time of their
        launches.
        """
        self._values.mul_(self._patterns.factors[: self.count])
        columns = self._with_columns[..., self.head_size :].split([BUCKETS, SIGNS, 1], dim=2)
        columns[0].copy_(self._patterns.buckets[: self.count])
        torch.mul(self._sizes, self._patterns.signs[: self.count], out=columns[1])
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

    def doubt(self, parts: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
        """Return each row's doubt from these keys, given its `total`."""
        sums, _, signed, squared = parts.split([self.head_size, BUCKETS, SIGNS, 1], dim=2)
        return self._doubt.of_rows(sums, total, signed, squared)

    @property
    def least_doubt(self) -> torch.Tensor:
        """For each KV head, a lower bound on every row's doubt."""
        return self._doubt.least

    @cached_property
    def _doubt(self) -> Doubt:
        return Doubt(self._values, self._sizes)

    @cached_property
    def _sizes(self) -> torch.Tensor:
        """For each value, the root of its elements' mean square."""
        return self._values.norm(dim=2, keepdim=True, dtype=torch.float32).mul_(self.head_size**-0.5)

    def _buckets(self, parts: torch.Tensor) -> torch.Tensor:
        return parts.narrow(2, self.head_size, BUCKETS)
