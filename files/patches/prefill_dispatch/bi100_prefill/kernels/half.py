"""Prefill made only of matrix products in the model's 16-bit type, and of elementwise operations.

A product sums in float32 and rounds once, to 11 bits in float16. That is too coarse for a large score, so each tile is
multiplied twice. The first product finds each row's largest score. The second subtracts it inside the sum, as one more
column of the queries against a constant column of the keys, so that the scores that matter are rounded near zero.
The values get constant columns too, which makes the product with them sum the weights. Tiles are joined in float32.
"""

from __future__ import annotations

import math
from functools import cache, cached_property

import torch

from .. import settings
from ..batch import Batch
from .groups import Group, groups, round_up
from .products import SumsInFloat32

EXTRA = 8  # columns. Matrix units want every size and row to be a multiple of 16 bytes
PITCH = 64  # rows of queries and keys start on a cache line
# The largest score of a row lands here and not at zero, since most of a row's weight lies a little below it.
TOP_SCORE = 1.5
# A weight is under 2 ** 3, and a sum of 2 ** 16 would overflow.
VALUE_BITS = 12
TILE_ROWS = 4096
MOST_KEYS = 32768


def run(batch: Batch) -> torch.Tensor:
    heads, kv_heads, head_size, dtype, block = batch.geometry[:5]
    budget = (settings.SCRATCH_MIB << 20) * 31 // 32  # the rest covers the allocator's rounding, and vectors
    width, pitch = head_size + EXTRA, round_up(head_size + EXTRA, PITCH)
    token_bytes = heads * (2 * pitch + 6 * width)  # the query, the float32 sums and one tile's sums
    key_bytes = 2 * kv_heads * (pitch + 2 * width)  # key and value, and one of them as it left the cache
    pair_bytes = 2 * heads

    def fits(size: int, query: int, _context: int) -> bool:
        return size * (query * token_bytes + block * (key_bytes + query * pair_bytes)) <= budget // 3

    output = torch.empty_like(batch.query)
    with SumsInFloat32(dtype):
        for group in groups(batch, fits):
            share = budget // group.size
            panel = max(1, min(group.query, share // 3 // token_bytes))
            tokens = max(1, min(panel, TILE_ROWS // heads))
            room = (share - panel * token_bytes - tokens * tokens) // (key_bytes + tokens * pair_bytes)
            step = 1024 if room > 4096 else block
            keys = min(MOST_KEYS, max(1, room // step) * step, round_up(group.context + group.query, block))
            for begin in range(0, group.query, panel):
                end = min(begin + panel, group.query)
                group.store(output, begin, end, _Panel(group, begin, end, tokens, keys).attend())
    return output


@cache
def _constants(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Of the values' extra columns. Each sum of weights is rounded differently, so their total is more exact."""
    return (2 ** -(torch.arange(EXTRA, device=device) / EXTRA)).to(dtype)


class _Panel:
    """The new tokens `begin` to `end` of a group. Keys are read `keys` at a time, and meet `tokens` at a time.

    A key's position counts from the start of the cache, and the new keys follow the group's longest context.
    """

    def __init__(self, group: Group, begin: int, end: int, tokens: int, keys: int) -> None:
        self.group, self.begin, self.end, self.tokens, self.keys_per_read = group, begin, end, tokens, keys
        source = group.tokens(group.batch.query, begin, end)
        size, kv_heads, _, self.sharing, head_size = source.shape
        matrices, width, pitch = size * kv_heads, head_size + EXTRA, round_up(head_size + EXTRA, PITCH)
        self.head_size, self.scale = head_size, head_size**-0.5
        unit = 2.0 ** math.ceil(-math.log2(self.scale))  # the keys' constant
        self.stretch = unit * self.scale  # what the queries' extra column is multiplied by in the end

        self.query = source.new_zeros(matrices, (end - begin) * self.sharing, pitch)[..., :width]
        self._by_token(self.query[..., :head_size]).copy_(source)
        self.shift = self.query[..., head_size, None]
        self.keys = source.new_zeros(matrices, keys, pitch)[..., :width]
        self.keys[..., head_size].fill_(unit)
        self.values = source.new_empty(matrices, width, keys).mT
        self.dense = [each[..., :head_size].unflatten(0, (size, kv_heads)) for each in (self.keys, self.values)]
        self.scores = source.new_empty(matrices * tokens * self.sharing * keys)
        self.parts = source.new_empty(self.query.shape)  # the sums of weighted values and of weights, for one read

    def attend(self) -> torch.Tensor:
        group, length = self.group, self.group.context + self.end
        sums = self.parts
        for first in range(0, length, self.keys_per_read):
            start = max(self.begin, first - group.context)  # earlier tokens see none of these keys
            bits = self._attend_to(first, min(first + self.keys_per_read, length), start)
            if length > self.keys_per_read:
                sums = self._join(start, bits)
        constants = _constants(self.parts.dtype, self.parts.device)
        total = sums[..., self.head_size :].sum(2, True, dtype=torch.float32).div_(constants.sum(dtype=torch.float32))
        weighted = sums[..., : self.head_size]
        result = self._by_token(
            torch.addcdiv(self._centre, weighted, total, out=None if sums is self.parts else weighted)
        )
        if group.context + self.begin == 0:  # a first token sees only itself
            result[:, :, :1] = group.tokens(group.batch.value, 0, 1)
        return result

    def _attend_to(self, first: int, last: int, start: int) -> torch.Tensor:
        """Fill `parts` for the tokens from `start` on. Returns by how many bits the values were scaled up."""
        group, bits = self.group, None
        self._read(first, last)
        ragged, masks = (max(first, group.least_context), min(last, group.context)), []
        if ragged[0] < ragged[1]:
            masks.append((ragged[0] - first, group.unused(*ragged)[:, None, None, None]))
        for begin in reversed(range(start, self.end, self.tokens)):  # the last has most keys
            end, own = min(begin + self.tokens, self.end), group.context + begin
            # Only the last read has padding, and that lies later than every token.
            count = round_up(min(group.context + end, last) - first, EXTRA)
            causal = [(own - first, self._later[: end - begin, :, : first + count - own])] if own < last else []
            rows = (begin - self.begin) * self.sharing, (end - begin) * self.sharing
            weights = self._weights(*rows, count, masks + causal)
            if bits is None:  # the card has work by now, which hides the time that the host takes over this
                bits = self._scale_values(round_up(last - first, EXTRA))
            self.parts.narrow(1, *rows).baddbmm_(weights, self.values.narrow(1, 0, count), beta=0)
        assert bits is not None
        return bits

    def _read(self, first: int, last: int) -> None:
        group, batch = self.group, self.group.batch
        if first < group.context:
            group.read_cache(first, round_up(min(last, group.context), batch.value_cache.shape[3]), self.dense)
        new = max(first, group.context)
        for dense, tensor in zip(self.dense, (batch.key, batch.value), strict=True):
            if new < last:
                tokens = group.tokens(tensor, new - group.context, last - group.context)
                dense[:, :, new - first : last - first, None] = tokens
            if (last - first) % EXTRA:
                dense[:, :, last - first : round_up(last - first, EXTRA)].zero_()

    def _weights(self, first: int, rows: int, count: int, masks: list[tuple[int, torch.Tensor]]) -> torch.Tensor:
        """Of `rows` rows against `count` keys. A mask comes with the key at which it starts."""
        query, keys = self.query.narrow(1, first, rows), self.keys.narrow(1, 0, count).mT
        scores = self.scores.as_strided((len(query), rows, count), (rows * count, count, 1))
        hidden = [(self._by_token(scores).narrow(4, start, mask.shape[-1]), mask) for start, mask in masks]

        def multiply(columns: int) -> torch.Tensor:
            scores.baddbmm_(query.narrow(2, 0, columns), keys.narrow(1, 0, columns), beta=0, alpha=self.scale)
            for part, mask in hidden:
                part.masked_fill_(mask, -torch.inf)
            return scores

        largest = multiply(self.head_size).amax(2, keepdim=True)
        if self.group.size > 1:
            largest.clamp_(min=-60000)  # a row that sees none of these keys gets a finite shift, and no weights
        torch.sub(TOP_SCORE / self.stretch, largest, alpha=1 / self.stretch, out=self.shift.narrow(1, first, rows))
        return multiply(self.head_size + EXTRA).exp_()

    def _scale_values(self, count: int) -> torch.Tensor:
        """Centre them, and scale them by a power of two so that no sum can overflow."""
        values, constants = self.values[:, :count].split([self.head_size, EXTRA], 2)
        largest = torch.linalg.vector_norm(values.sub_(self._centre), math.inf, (1, 2), True, dtype=torch.float32)
        bits = (VALUE_BITS - math.log2(count) - largest.clamp_(min=1).log2_()).floor_()
        gain = bits.exp2()
        values.mul_(gain)
        constants.copy_(_constants(values.dtype, values.device) * gain)
        return bits

    def _join(self, start: int, bits: torch.Tensor) -> torch.Tensor:
        """Add the parts of the tokens from `start` on to the sums."""
        rows = slice((start - self.begin) * self.sharing, None)
        sums, level = (each[:, rows] for each in self._sums_and_level)
        own = torch.add(bits.mul_(-math.log(2)), self.shift[:, rows], alpha=-self.stretch)
        joint = torch.maximum(level, own)
        sums.mul_(level.sub_(joint).exp_()).addcmul_(self.parts[:, rows], own.sub_(joint).exp_())
        level.copy_(joint)
        return self._sums_and_level[0]

    @cached_property
    def _sums_and_level(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Of all reads so far. The sums are in units of exp(level)."""
        sums = self.parts.new_zeros(self.parts.shape, dtype=torch.float32)
        return sums, sums.new_full(self.shift.shape, -torch.inf)

    @cached_property
    def _centre(self) -> torch.Tensor:
        """Taken from values that lie to one side of zero, so that rounding their sums loses only their spread."""
        sample = self.group.tokens(self.group.batch.value, 0, min(self.group.query, 256))[:, :, :, 0].flatten(0, 1)
        variance, mean = torch.var_mean(sample.float(), 1, keepdim=True, correction=0)
        return mean.mul_(mean.square() > variance if sample.shape[1] >= 8 else 0).to(sample.dtype)

    @cached_property
    def _later(self) -> torch.Tensor:
        """[token, 1, key] from a tile's first token on: true where the key comes after the token."""
        return self.query.new_ones(self.tokens, self.tokens + EXTRA, dtype=torch.bool).triu_(1)[:, None]

    def _by_token(self, matrices: torch.Tensor) -> torch.Tensor:
        return matrices.view(self.group.size, len(matrices) // self.group.size, -1, self.sharing, matrices.shape[2])
