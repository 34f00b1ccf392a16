"""A stretch of consecutive keys and values of one sequence, copied in 16 bits, with extra columns on each.

The keys' extra columns are constants. In the product they multiply the shift that half_rows.py puts in the queries'
extra columns, and so subtract it from each score.

The values' extra columns make the product of weights and values also yield several sums of the weights. From those, a
row's largest weight and its rounding error are estimated. Reading all the weights again would give both exactly, but
would make the kernel a quarter slower.

A row's doubt is the square of the size that its result must have for rounding errors to be negligible in it.
"""

from __future__ import annotations

from functools import cache, cached_property

import torch

from .sequences import PagedSequence, round_up

MOST_KEYS = 32768
ALIGNMENT = 8  # matrix units want every size to be a multiple of 16 bytes
PITCH = 64  # rows of queries and keys start on a cache line
SHIFT_UNIT = 4096.0  # the constant in the keys' extra columns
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
        self.keys[..., head_size:].fill_(SHIFT_UNIT)

    @cached_property
    def values(self) -> torch.Tensor:
        """The values with their extra columns.

        The columns are filled on first use. By then the card is busy with a product, which hides the time of their
        launches.
        """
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
        """Return each row's doubt from these keys: the larger of two estimates.

        One is for terms that cancel, and the other for weights so small that their scores were rounded coarsely.
        """
        signed, squared = parts[..., self.head_size + BUCKETS :].split([SIGNS, 1], dim=2)
        cancelling = signed.norm(dim=2, keepdim=True, dtype=torch.float32).pow(2).mul_(self._strictness)
        small_weights = squared.float().mul_(LEAST_WEIGHT / GAIN**2)
        return torch.maximum(cancelling, small_weights)

    @cached_property
    def least_doubt(self) -> torch.Tensor:
        """For each KV head, a lower bound on every row's doubt, which follows from the sizes of the values."""
        least = self._sizes.mean(1, keepdim=True).mul_(SHARE_OF_MEAN)
        return least.add_(self._sizes.amax(1, keepdim=True), alpha=SHARE_OF_LARGEST).clamp(min=LEAST_RESULT).pow(2)

    @cached_property
    def _sizes(self) -> torch.Tensor:
        return self._values.norm(dim=2, keepdim=True, dtype=torch.float32).mul_(self.head_size**-0.5)

    @cached_property
    def _strictness(self) -> torch.Tensor:
        """For each KV head, the factor that turns the squared norm of a row's signed sums into a doubt.

        It is larger if a sample of the values varies in fewer than ENOUGH_DIRECTIONS directions.
        """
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
    """Return the values' bucket columns and sign columns, for MOST_KEYS keys.

    They are random, so that no regular pattern in a prompt lines up with them, and seeded, so that results repeat.
    """
    generator = torch.Generator().manual_seed(0)
    buckets = torch.randperm(MOST_KEYS, generator=generator) % BUCKETS == torch.arange(BUCKETS)[:, None]
    signs = torch.randint(2, (SIGNS, MOST_KEYS), generator=generator) * 2 - 1
    return buckets.to(dtype).to(device).mT, signs.to(dtype).to(device).mT
