"""Rows of queries in 16 bits, and their products with a stretch of keys.

Each row carries its shift in extra columns, so that the product with the keys subtracts it before a score is rounded.
Further columns hold ones, which add each key's dither.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import torch

from .float32 import hide_later_keys, scores_of
from .half_keys import VALUE_COLUMNS, Keys, padded_size
from .half_patterns import ALIGNMENT, DITHER_COLUMNS, GAIN, SHIFT_COLUMNS, SHIFT_UNIT
from .sequences import PagedSequence, round_up

TOP_SCORE = 0.5  # where a measured shift puts a row's largest score, since most of its weight lies a little below that
SHRINK = 1024  # scores are divided by this while they are measured, so that they don't overflow
MOST_MEASUREMENTS = 4


class OutOfRange(Exception):
    """The scores are too large for 16-bit products."""


class Tile(NamedTuple):
    """Rows that are multiplied together."""

    rows: slice
    query: torch.Tensor
    span: range  # a range that contains all their positions


class Rows:
    """Rows in any order. `query` is [kv_heads, rows, head + ALIGNMENT], and `positions` is [rows, 1]."""

    def __init__(self, query: torch.Tensor, positions: torch.Tensor, span: range, scale: float, tile: int) -> None:
        self.query = query
        self.positions = positions
        self.span = span
        self.scale = scale
        self.tile_rows = tile
        self.tiles = []
        for index, part in enumerate(query.split(tile, dim=1)):
            rows = slice(index * tile, index * tile + part.shape[1])
            self.tiles.append(Tile(rows, part, self._span_of(rows)))

    def set_shift(self, shift: torch.Tensor) -> None:
        """Write `shift` into the queries' extra columns. Each column holds the rounding error of those before it."""
        rest = shift * (-1 / (self.scale * SHIFT_UNIT))
        *columns, last = self.query.narrow(2, -ALIGNMENT, SHIFT_COLUMNS).split(1, dim=2)
        for column in columns:
            rest.sub_(column.copy_(rest))
        last.copy_(rest)

    def new_parts(self) -> torch.Tensor:
        """Return an empty tensor for `weigh` to fill."""
        kv_heads, rows, width = self.query.shape
        return self.query.new_empty((kv_heads, rows, width - ALIGNMENT + VALUE_COLUMNS))

    def weigh(self, keys: Keys, parts: torch.Tensor, tiles: slice = slice(None)) -> torch.Tensor:
        """Fill `parts` with the product of the rows' weights and the values, times GAIN, and return it."""
        for tile, part in zip(self.tiles[tiles], parts.split(self.tile_rows, dim=1)[tiles], strict=True):
            if tile.span.stop <= keys.first:
                part.zero_()
                continue
            weights = self._scores(keys, tile, self.scale).exp_()
            part.baddbmm_(weights, _first(keys.values, weights.shape[2]), beta=0, alpha=GAIN)
            del weights  # before the next tile allocates its own
        return parts

    def measure(self, keys: Keys, guess: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        """Find each row's largest score under the present `shift`. Set and return the shift that makes it TOP_SCORE.

        No row's shift goes below its `guess`.
        """
        largest = self.query.new_full(shift.shape, -torch.inf)
        for tile, part in zip(self.tiles, largest.split(self.tile_rows, dim=1), strict=True):
            if tile.span.stop > keys.first:
                torch.amax(self._scores(keys, tile, self.scale / SHRINK), 2, keepdim=True, out=part)
        measured = torch.maximum(guess, torch.add(shift - TOP_SCORE, largest, alpha=SHRINK))
        self.set_shift(measured)
        return measured

    def is_exact(self, move: torch.Tensor) -> torch.Tensor:
        """Return for each row whether `move`, the change of its shift, was small enough to measure in 16 bits."""
        most = 1 / (4 * torch.finfo(self.query.dtype).eps)
        return move.pow(2).amax((0, 2)) < most**2

    def settle(self, keys: Keys, guess: torch.Tensor) -> torch.Tensor:
        """Measure again and again, starting from `guess`, until every row's shift is exact, and return the shift.

        Raise `OutOfRange` if that takes more than MOST_MEASUREMENTS rounds.
        """
        shift = guess
        for _ in range(MOST_MEASUREMENTS):
            before = shift
            shift = self.measure(keys, guess, before)
            if self.is_exact(shift - before).all().item():
                return shift
        raise OutOfRange

    def _scores(self, keys: Keys, tile: Tile, scale: float) -> torch.Tensor:
        """Return a tile's shifted scores with the keys that it can see. Keys after a row's own token are hidden."""
        visible = min(keys.count, round_up(tile.span.stop - keys.first, ALIGNMENT))
        scores = scores_of(tile.query, _first(keys.keys, visible), scale)
        if tile.span.start + 1 < keys.first + visible:
            self._hide_later_keys(scores, tile, keys.first)
        return scores

    def _hide_later_keys(self, scores: torch.Tensor, tile: Tile, first_key: int) -> None:
        hide_later_keys(scores, self.positions[tile.rows], tile.span.start, first_key)

    def _span_of(self, rows: slice) -> range:
        return self.span


class TokenRows(Rows):
    """All the rows of the tokens in `span`, in order. Each tile skips the keys that come after its tokens."""

    def __init__(self, sequence: PagedSequence, span: range, tile_tokens: int) -> None:
        source = sequence.tokens(sequence.batch.query, span.start, span.stop)
        kv_heads, tokens, sharing, head_size = self.shape = source.shape
        padded = source.new_zeros((kv_heads, tokens * sharing, padded_size(head_size)))
        padded[..., :head_size].view(self.shape).copy_(source)
        padded.narrow(2, head_size + SHIFT_COLUMNS, DITHER_COLUMNS).fill_(1)
        positions = torch.arange(span.start, span.stop, device=source.device).view(-1, 1).expand(-1, sharing)
        query = padded[..., : head_size + ALIGNMENT]
        super().__init__(query, positions.reshape(-1, 1), span, sequence.scale, tile_tokens * sharing)

    def pick(self, indices: torch.Tensor) -> Rows:
        """Return a copy of the rows at these indices.

        Their tiles are half as large, since rows in any order need a larger causal mask.
        """
        query = self.query.index_select(1, indices)
        positions = self.positions.index_select(0, indices)
        return Rows(query, positions, self.span, self.scale, math.ceil(self.tile_rows / 2))

    def _hide_later_keys(self, scores: torch.Tensor, tile: Tile, first_key: int) -> None:
        kv_heads, _, count = scores.shape
        begin = max(first_key, tile.span.start)
        later = self._later[: len(tile.span), :, begin - tile.span.start : first_key + count - tile.span.start]
        scores.view(kv_heads, len(tile.span), -1, count)[..., begin - first_key :].masked_fill_(later, -torch.inf)

    @cached_property
    def _later(self) -> torch.Tensor:
        """[token, 1, key] from a tile's first token on: true where the key comes after the token."""
        tokens = len(self.tiles[0].span)
        return self.query.new_ones((tokens, tokens + ALIGNMENT), dtype=torch.bool).triu_(1)[:, None]

    def _span_of(self, rows: slice) -> range:
        sharing = self.shape[2]
        return self.span[rows.start // sharing : rows.stop // sharing]


def _first(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """Return the first `count` keys or values. If that is all of them, no view is made, which saves time in Python."""
    return tensor if tensor.shape[1] == count else tensor.narrow(1, 0, count)
