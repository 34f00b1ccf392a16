"""A stretch of a sequence's keys and values in 16 bits, with more columns on each.

The keys' columns are constants, which multiply the queries' shifts. The values' columns make their product with the
weights also give sums of the weights themselves. From those, a row's largest weight and its rounding error are
estimated. A pass over the weights would give both exactly, but would add a quarter to the kernel's time.
"""

from __future__ import annotations

from functools import cache, cached_property

import torch

from .sequences import PagedSequence, round_up

MOST_KEYS = 32768
ALIGNMENT = 8  # matrix units want every size to be a multiple of 16 bytes
PITCH = 64  # rows of queries and keys start on a cache line
SHIFT_UNIT = 4096.0  # in the keys' columns
GAIN = 1 / 16  # of the product of weights and values, which keeps the sums of usual values in the range of float16

# The values' columns. A value's size is the root of its elements' mean square.
BUCKETS = 32  # each key has a 1 in one of these. Together they sum the weights, and a large weight makes one stand out
SIGNS = 15  # each value's size, with random signs. The squares of these sums estimate the sum of the terms' squares
VALUE_COLUMNS = BUCKETS + SIGNS + 1  # the last has each value's size squared, times GAIN

# Rounding errors grow with a row's terms, so these must not be much larger than its result.
MOST_CANCELLING = 2.0
# Values that vary in fewer directions than this cancel more often, and their errors don't average out.
ENOUGH_DIRECTIONS = 25
# A result that is made of weights below this has scores below -4, where they are rounded coarsely.
LEAST_WEIGHT = 1 / 55
# A result that is small beside the values may be made of a few such weights, or have lost some to underflow.
SHARE_OF_MEAN = 1 / 4
SHARE_OF_LARGEST = 1 / 256
LEAST_RESULT = 2**-14 / GAIN  # below this, the result itself underflows


def padded_size(head_size: int) -> int:
    """Return the room that a query or a key takes with its columns."""
    return round_up(head_size + ALIGNMENT, PITCH)


class Keys:
    """The keys and values from position `first` on. `count` is a multiple of the block size.

    The methods read `parts`, the product of some rows' weights and `values`, which is [kv_heads, rows, columns].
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
        self.keys[..., head_size:].fill_(SHIFT_UNIT)

    @cached_property
    def values(self) -> torch.Tensor:
        """The values with their columns. These are written on first use, when the card has a product to work on."""
        buckets, signs = _patterns(self._values.dtype, self._values.device)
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
        """Return for each row the square of the least size that its result needs, for rounding not to matter in it."""
        signed, squared = parts[..., self.head_size + BUCKETS :].split([SIGNS, 1], dim=2)
        cancelling = signed.norm(dim=2, keepdim=True, dtype=torch.float32).pow(2).mul_(self._strictness)
        small_weights = squared.float().mul_(LEAST_WEIGHT / GAIN**2)
        return torch.maximum(cancelling, small_weights)

    @cached_property
    def least_doubt(self) -> torch.Tensor:
        """For each KV head, the doubt that every row has."""
        least = self._sizes.mean(1, keepdim=True).mul_(SHARE_OF_MEAN)
        return least.add_(self._sizes.amax(1, keepdim=True), alpha=SHARE_OF_LARGEST).clamp(min=LEAST_RESULT).pow(2)

    @cached_property
    def _sizes(self) -> torch.Tensor:
        return self._values.norm(dim=2, keepdim=True, dtype=torch.float32).mul_(self.head_size**-0.5)

    @cached_property
    def _strictness(self) -> torch.Tensor:
        """For each KV head, what turns the squared norm of the signed sums into a doubt."""
        sample = self._values[:, :: max(1, self.count // 128)].float()
        sample.sub_(sample.mean(1, keepdim=True))
        sample.div_(sample.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20))
        inverse_directions = torch.bmm(sample, sample.mT).pow(2).sum((1, 2), keepdim=True)
        strictness = inverse_directions.mul_(ENOUGH_DIRECTIONS).clamp(min=1)
        return strictness.div_(SIGNS * (MOST_CANCELLING * GAIN) ** 2)

    def _buckets(self, parts: torch.Tensor) -> torch.Tensor:
        return parts.narrow(2, self.head_size, BUCKETS)


@cache
def _patterns(dtype: torch.dtype, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each key's bucket and its signs. They are random, so that no pattern in a prompt matches them."""
    generator = torch.Generator().manual_seed(0)
    buckets = torch.randperm(MOST_KEYS, generator=generator) % BUCKETS == torch.arange(BUCKETS)[:, None]
    signs = torch.randint(2, (SIGNS, MOST_KEYS), generator=generator) * 2 - 1
    return buckets.to(dtype).to(device).mT, signs.to(dtype).to(device).mT
