"""Prefill made only of matrix products in the model's 16-bit type, and of elementwise operations.

A product sums in float32 and rounds once, to 11 bits in float16. That is too coarse for a large score, so each tile is
multiplied twice. The first product finds each row's largest score. The second subtracts it inside the sum, as one more
column of the queries against a constant column of the keys, so that the scores that matter are rounded near zero.
The values get a column of ones, which makes the product with them sum the weights too. Tiles are joined in float32.
"""

from __future__ import annotations

import math

import torch

from .. import settings
from ..batch import Batch
from .groups import Group, groups, round_up
from .products import SumsInFloat32

ALIGNMENT = 8  # elements; matrix units want rows that start on 16 bytes
# The largest score of a row lands here and not at zero, since most of a row's weight lies a little below it.
TOP_SCORE = 1.5
# A row's weights sum to under 2 ** 3 for each key, and a product of 2 ** 15 is still finite.
VALUE_BITS = 12
TILE_ROWS = 8192
MOST_KEYS = 32768


def run(batch: Batch) -> torch.Tensor:
    heads, kv_heads, head_size, dtype, block = batch.geometry[:5]
    budget = (settings.SCRATCH_MIB << 20) * 15 // 16  # the rest covers the allocator's rounding, and vectors
    width = head_size + ALIGNMENT
    token_bytes = 8 * heads * width  # the query, the float32 result and one tile's result
    key_bytes = 6 * kv_heads * width  # key and value, and one of them as it left the cache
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
            step = 256 if room > 1024 else block
            keys = min(MOST_KEYS, max(1, room // step) * step, round_up(max(group.context, group.query), block))
            for begin in range(0, group.query, panel):
                end = min(begin + panel, group.query)
                group.store(output, begin, end, _Panel(group, begin, end, tokens, keys).attend())
    return output


class _Panel:
    """The new tokens `begin` to `end` of a group. Keys are read `keys` at a time, and meet `tokens` at a time."""

    def __init__(self, group: Group, begin: int, end: int, tokens: int, keys: int) -> None:
        self.group, self.begin, self.end, self.tokens, self.keys = group, begin, end, tokens, keys
        source = group.tokens(group.batch.query, begin, end)
        size, kv_heads, _, self.sharing, self.head_size = source.shape
        self.scale = self.head_size**-0.5
        self.unit = 2.0 ** math.ceil(-math.log2(self.scale))  # the keys' constant
        query = source.new_zeros(*source.shape[:-1], self.head_size + ALIGNMENT)
        query[..., : self.head_size] = source
        self.query = query.view(size * kv_heads, -1, query.shape[-1])
        self.dense = source.new_zeros(2, size, kv_heads, keys, query.shape[-1])
        self.scores = source.new_empty(size * kv_heads * tokens * self.sharing * keys)
        # The sums of weighted values and of weights, in units of exp(level).
        self.sums = torch.zeros_like(self.query, dtype=torch.float32)
        self.level = self.sums.new_full((*self.query.shape[:2], 1), -torch.inf)

    def attend(self) -> torch.Tensor:
        group, head_size = self.group, self.head_size
        for first in range(0, group.context, self.keys):
            self._cached_keys(first, min(first + self.keys, group.context))
        for first in range(0, self.end, self.keys):
            self._new_keys(first, min(first + self.keys, self.end))
        result = self.sums[..., :head_size].div_(self.sums[..., head_size, None].clone())
        return self._by_token(result)

    def _cached_keys(self, first: int, last: int) -> None:
        group = self.group
        count = round_up(last - first, group.batch.value_cache.shape[3])
        group.read_cache(first, first + count, self.dense)
        gain = self._prepare(last - first, count)
        ragged = max(first, group.least_context)
        hidden = group.unused(ragged, first + count)[:, None, None, None] if ragged < first + count else None
        for begin in range(self.begin, self.end, self.tokens):
            self._tile(begin, min(begin + self.tokens, self.end), count, hidden, gain)

    def _new_keys(self, first: int, last: int) -> None:
        batch = self.group.batch
        for dense, tensor in zip(self.dense, (batch.key, batch.value), strict=True):
            dense[:, :, : last - first, None, : self.head_size] = self.group.tokens(tensor, first, last)
        gain = self._prepare(last - first, round_up(last - first, ALIGNMENT))
        for begin in range(max(first, self.begin), self.end, self.tokens):  # earlier tokens see none of these keys
            end = min(begin + self.tokens, self.end)
            count, hidden = round_up(min(end, last) - first, ALIGNMENT), None
            seen_by_all = min(begin + 1, last) - first
            if seen_by_all < count:
                later = batch.query.new_ones(end - begin, count - seen_by_all, dtype=torch.bool).triu_()
                later[:, last - first - seen_by_all :] = True
                hidden = later[:, None]
            self._tile(begin, end, count, hidden, gain)

    def _prepare(self, used: int, count: int) -> torch.Tensor:
        """Add the constant columns, and scale the values down until no sum can overflow. Returns the log of that."""
        keys, values = self.dense.flatten(1, 2)[:, :, :count]
        if used < count:
            self.dense[:, :, :, used:count] = 0
        keys[..., self.head_size] = self.unit
        values[..., self.head_size] = 1
        bits = values.abs().amax((1, 2), keepdim=True).float().log2_().ceil_()
        bits += math.ceil(math.log2(count)) - VALUE_BITS
        values.mul_(bits.neg().exp2_())
        return bits.mul_(math.log(2))

    def _tile(self, begin: int, end: int, count: int, hidden: torch.Tensor | None, gain: torch.Tensor) -> None:
        """Add `count` keys to the tokens `begin` to `end`. `hidden` masks the last of these keys."""
        head_size, stretch = self.head_size, self.unit * self.scale
        rows = slice((begin - self.begin) * self.sharing, (end - self.begin) * self.sharing)
        query, sums, level = self.query[:, rows], self.sums[:, rows], self.level[:, rows]
        keys, values = self.dense.flatten(1, 2)[:, :, :count]
        scores = self.scores[: query.shape[0] * query.shape[1] * count].view(*query.shape[:2], count)

        def multiply(columns: int) -> torch.Tensor:
            scores.baddbmm_(query[..., :columns], keys[..., :columns].mT, beta=0, alpha=self.scale)
            if hidden is not None:
                self._by_token(scores)[..., -hidden.shape[-1] :].masked_fill_(hidden, -torch.inf)
            return scores

        shift = query[..., head_size : head_size + 1]
        largest = multiply(head_size).amax(-1, keepdim=True)
        # A row that sees none of these keys gets a finite shift, and so weights of zero.
        torch.clamp(torch.rsub(largest, TOP_SCORE / stretch, alpha=1 / stretch), max=60000, out=shift)
        part = torch.bmm(multiply(head_size + ALIGNMENT).exp_(), values)

        own_level = torch.add(gain, shift, alpha=-stretch)
        new_level = torch.maximum(level, own_level)
        sums.mul_(level.sub_(new_level).exp_()).addcmul_(part, own_level.sub_(new_level).exp_())
        level.copy_(new_level)

    def _by_token(self, matrices: torch.Tensor) -> torch.Tensor:
        return matrices.unflatten(0, (self.group.size, -1)).unflatten(2, (-1, self.sharing))
