"""Compute by 16-bit products the attention of a panel: as many new tokens of a sequence as fit in scratch memory.

Each row needs a shift, a number that is subtracted from its scores to bring the largest near zero, where 16 bits are
precise. The steps are:

1. The sequence's first keys are done in float32. Models often give a first token, the sink, a far higher score than any
other, and a shift that suited it would suit no other key. These scores also give a guess at each row's shift.

2. The other keys are read a stretch at a time, and multiplied once with the guessed shift.

3. A row strays if a weight turns out too large, because the guess was too low. Its shift is then measured, by a product
that finds its largest score, and it is multiplied again.

4. Rows whose estimated rounding error is too large for their result are computed again in float32.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import torch

from .. import settings
from . import float32
from .half_keys import VALUE_COLUMNS, Keys, padded_size
from .half_patterns import GAIN, MOST_KEYS
from .half_rows import TokenRows
from .sequences import PagedSequence, round_down, round_up

FIRST_KEYS = 64
SINK_KEYS = 16  # the first of those keys, which may hold the sink, and which the guess ignores
GUESS_MARGIN = 0.55
# The least share that `_guess` counts. Nearly equal scores have a large total weight, which would put the guess far
# above them.
LEAST_SHARE = -2.4
MOST_WEIGHT = 6.5  # scores above 2, whose weight is 7.4, are rounded twice as coarsely
MANY_STRAYS = 0.25  # above this share of the rows, it is cheaper to measure them all
# This share of the rows, those with the largest weights, is always measured. A few strays are then corrected without
# Python having to learn which they are.
SUSPECT_ROWS = 1 / 128
# A measured shift raises the guess for later keys by at most this. Otherwise two isolated high scores would raise it so
# far that all later weights underflow.
MOST_RISE = 8.0
TILE_ROWS = 4096


def first_keys(sequence: PagedSequence) -> int:
    """Return how many keys are done in float32. A panel's tokens must come after them."""
    return round_up(FIRST_KEYS, sequence.block_size)


def most_tokens(sequence: PagedSequence) -> int:
    """Return how many new tokens a panel may have."""
    return max(1, _budget() * 3 // 10 // _token_bytes(sequence))


def _budget() -> int:
    return (settings.SCRATCH_MIB << 20) * 61 // 64  # the rest covers masks, vectors and the allocator's rounding


def _token_bytes(sequence: PagedSequence) -> int:
    """Return the room for a token's queries, its float32 sums, and its sums over one stretch of keys."""
    _, heads, head_size = sequence.batch.query.shape
    return heads * (2 * padded_size(head_size) + 4 * head_size + 2 * (head_size + VALUE_COLUMNS))


def _sizes(sequence: PagedSequence, begin: int, end: int) -> tuple[int, int]:
    """Return how many keys to read at a time, and how many tokens to multiply with them at a time.

    The keys are divided into stretches of about equal length.
    """
    _, kv_heads, head_size, block = sequence.batch.value_cache.shape
    key_bytes = 2 * kv_heads * (padded_size(head_size) + head_size + VALUE_COLUMNS)
    longest = round_down(min(MOST_KEYS, _budget() // 6 // key_bytes), block)
    keys = end - first_keys(sequence)
    stretches = round_up(keys, longest) // longest
    stretch = round_up(keys, stretches * block) // stretches
    room = _budget() - (end - begin) * _token_bytes(sequence) - stretch * key_bytes
    heads = sequence.batch.query.shape[1]
    tokens = min(TILE_ROWS * kv_heads // heads, room // (2 * heads * stretch))
    return stretch, round_down(tokens, 64 if tokens > 64 else 1)


def _guess(scores: torch.Tensor) -> torch.Tensor:
    """Return each row's guessed shift, from its scores with the first keys.

    The keys after the sink are cut in two halves. The guess is a little above the logarithm of the total weight of the
    lighter half, so that one high score doesn't raise it. A half's `share` is the logarithm of its largest weight
    divided by its total.
    """
    halves = scores[..., SINK_KEYS:FIRST_KEYS].unflatten(2, (2, -1))
    shares = halves.log_softmax(3).amax(3)
    negative_totals = shares.clamp(min=LEAST_SHARE).sub_(halves.amax(3))
    return negative_totals.amax(2, keepdim=True).mul_(-1).add_(GUESS_MARGIN)


class Sums(NamedTuple):
    """A running softmax. For each row, it is in units of exp(`level`)."""

    level: torch.Tensor
    values: torch.Tensor  # weighted
    total: torch.Tensor  # of the weights
    doubt: torch.Tensor  # the square of the size that `values` needs for its rounding errors to be negligible

    def joined(self, keys: Keys, parts: torch.Tensor, shift: torch.Tensor) -> Sums:
        """Return these sums with those over a stretch of keys."""
        level = torch.maximum(self.level, shift)
        old = (self.level - level).exp_()
        new = (shift - level).exp_()
        new_squared = new.pow(2)
        total = keys.total(parts)
        doubt = (self.doubt * old.pow(2)).add_(keys.doubt(parts, total).mul_(new_squared))
        return Sums(
            level,
            (self.values * old).add_(parts[..., : keys.head_size] * new, alpha=1 / GAIN),
            (self.total * old).add_(total * new, alpha=1 / GAIN),
            torch.maximum(doubt, keys.least_doubt * new_squared),
        )

    def doubtful_rows(self) -> torch.Tensor:
        """Return the indices of the rows to compute again in float32.

        Under some KV head, such a row's result is too small for its `doubt` or isn't finite.
        """
        size = self.values.norm(dim=2, keepdim=True).pow(2).div_(self.values.shape[2])
        trusted = (self.doubt < size) & (size < torch.inf)
        return (~trusted.all(0)).nonzero()[:, 0]


class TokenPanel:
    """The computation for the new tokens at positions `begin` to `end`.

    Small operations are launched while the card is still busy with a large product, wherever that is possible.
    Otherwise a fast card would sit idle while Python launches them.
    """

    def __init__(self, sequence: PagedSequence, begin: int, end: int) -> None:
        self.sequence = sequence
        self.stretch, tile_tokens = _sizes(sequence, begin, end)
        self.rows = TokenRows(sequence, range(begin, end), tile_tokens)
        self.head_size = self.rows.shape[3]

        keys, values = float32.read(sequence, 0, first_keys(sequence))
        scores = float32.scores_of(self.rows.query[..., : self.head_size].float(), keys, sequence.scale)
        self._first: tuple[torch.Tensor, torch.Tensor] = (scores, values)
        self.guess = _guess(scores)
        self.rows.set_shift(self.guess)
        self.wary = True  # whether to try the guess on one tile first
        self.measured_until = 0  # the end of the last stretch for which all rows were measured
        self.upcoming: Keys | None = None  # the next stretch, if it was read ahead

    @cached_property
    def sums(self) -> Sums:
        """The running softmax over the keys so far. On first use it is made from the keys that were done in float32."""
        softmax = float32.Softmax(*self._first)
        del self._first
        return Sums(softmax.level, softmax.sums, softmax.total, torch.zeros_like(softmax.total))

    def fill(self, output: torch.Tensor) -> None:
        """Write the tokens' attention."""
        span = self.rows.span
        for first in range(first_keys(self.sequence), span.stop, self.stretch):
            if first + self.stretch > span.start:  # a real model's largest scores are often those of near tokens
                self.wary = True
            self._add(first)
        doubtful = self.sums.doubtful_rows()
        result = self.sums.values.div_(self.sums.total)
        self._redo_in_float32(result, doubtful)
        self.sequence.tokens(output, span.start, span.stop).copy_(result.view(self.rows.shape))

    def _read(self, first: int) -> Keys | None:
        """Return the stretch of keys that begins at `first`, if there is one."""
        count = round_up(self.rows.span.stop, self.sequence.block_size) - first
        return Keys(self.sequence, first, min(self.stretch, count)) if count > 0 else None

    def _add(self, first: int) -> None:
        """Add the stretch of keys that begins at `first` to `sums`, with measured shifts for the rows that stray.

        The new sums and the next stretch are prepared before it is known whether any row strays, to keep the card busy.
        They are dropped if one does.
        """
        keys = self.upcoming or self._read(first)
        self.upcoming = None
        assert keys is not None
        parts = self.rows.new_parts()
        if not self._weigh_by_guess(keys, parts):
            shift = self._weigh_by_measure(keys, parts)
            self.sums = self.sums.joined(keys, parts, shift)
            return

        shift, strays = self._redo_suspects(keys, parts)
        sums_if_none_stray = self.sums.joined(keys, parts, shift)
        upcoming = self._read(first + self.stretch)
        indices = strays.nonzero()[:, 0]  # waits for the card
        if len(indices) == 0:
            self.sums = sums_if_none_stray
            self.upcoming = upcoming
            return
        del sums_if_none_stray, upcoming  # there is no room for them beside a tile
        if len(indices) > MANY_STRAYS * len(strays):
            shift = self._weigh_by_measure(keys, parts)
        else:
            rows = self.rows.pick(indices)
            shift[:, indices] = rows.settle(keys, self.guess.index_select(1, indices))
            parts[:, indices] = rows.weigh(keys, rows.new_parts())
        self.sums = self.sums.joined(keys, parts, shift)

    def _weigh_by_guess(self, keys: Keys, parts: torch.Tensor) -> bool:
        """Fill `parts` with the guessed shifts, and return True.

        If `wary` is set, the last tile of rows is tried first. If many of its rows stray, return False and leave
        `parts` unfinished. Otherwise `wary` is cleared.
        """
        if not self.wary:
            self.rows.weigh(keys, parts)
            return True
        trial = self.rows.weigh(keys, parts, slice(-1, None))[:, self.rows.tiles[-1].rows]
        if _strays(keys.peaks(trial)).sum().item() > MANY_STRAYS * trial.shape[1]:
            return False
        self.wary = False
        self.rows.weigh(keys, parts, slice(-1))
        return True

    def _weigh_by_measure(self, keys: Keys, parts: torch.Tensor) -> torch.Tensor:
        """Measure every row's shift, fill `parts` with it, and return it. This also sets `wary`.

        The guess is raised only if the previous stretch was measured too, since one high score says nothing of later
        keys.
        """
        shift = self.rows.settle(keys, self.guess)
        self.rows.weigh(keys, parts)
        if self.measured_until == keys.first:
            self.guess = self.guess + (shift - self.guess).clamp(max=MOST_RISE)
        self.measured_until = keys.first + keys.count
        self.rows.set_shift(self.guess)
        self.wary = True
        return shift

    def _redo_suspects(self, keys: Keys, parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Measure the shift of the few rows with the largest weights, and write their `parts` again.

        Return every row's shift, and for every row whether it still strays.
        """
        peaks = keys.peaks(parts)
        suspects = peaks.topk(math.ceil(SUSPECT_ROWS * len(peaks)), sorted=False).indices
        rows = self.rows.pick(suspects)
        guess = self.guess.index_select(1, suspects)
        measured = rows.measure(keys, guess, guess)
        parts[:, suspects] = rows.weigh(keys, rows.new_parts())
        shift = self.guess.clone()
        shift[:, suspects] = measured
        strays = _strays(peaks)
        strays[suspects] = ~rows.is_exact(measured - guess)
        return shift, strays

    def _redo_in_float32(self, result: torch.Tensor, doubtful: torch.Tensor) -> None:
        """Compute the rows at the indices `doubtful` in float32, and write them into `result`."""
        room = float32.budget() * 2 // 3  # beside the panel's own queries and sums
        step = float32.most_tokens(self.rows.shape[0], self.head_size, room)
        for first in range(0, len(doubtful), step):
            indices = doubtful[first : first + step]
            rows = self.rows.pick(indices)
            span = range(int(rows.positions[0]), int(rows.positions[-1]) + 1)
            exact = float32.attend(self.sequence, rows.query[:, :, None, : self.head_size], rows.positions, span, room)
            result[:, indices] = exact[:, :, 0]


def _strays(peaks: torch.Tensor) -> torch.Tensor:
    """Return for each row whether its largest weight is too large for its guessed shift to stand."""
    return ~(peaks < MOST_WEIGHT * GAIN)  # NaN strays too
