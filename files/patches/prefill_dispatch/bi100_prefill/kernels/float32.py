"""Attention in float32, as a running softmax over a sequence's keys. The other kernels' accuracy is held to this."""

from __future__ import annotations

import torch

from .. import settings
from ..batch import Batch
from .sequences import PagedSequence, round_down, round_up

MOST_ROWS = 8192  # of queries at a time
# A product of few rows with many values would keep few of the card's processors busy, so it is done in segments.
FEW_ROWS = 512
SEGMENT = 512


def budget() -> int:
    """Return the bytes of scratch memory that a call may plan with.

    That is a little less than bi100_prefill_scratch_mib, to leave room for small tensors and the allocator's rounding.
    """
    return (settings.SCRATCH_MIB << 20) * 15 // 16


def most_tokens(heads: int, head_size: int, room: int) -> int:
    """Return for how many tokens at a time to compute attention, given `room` bytes.

    A token needs three float32 tensors: its query, its running sums, and its sums over the keys of one read. Those may
    take a third of the room.
    """
    return max(1, min(MOST_ROWS // heads, room // 3 // (12 * heads * head_size)))


def fill(output: torch.Tensor, sequence: PagedSequence, begin: int, end: int) -> None:
    """Write the attention of the new tokens at positions `begin` to `end`."""
    query = sequence.batch.query
    step = most_tokens(query.shape[1], query.shape[2], budget())
    for first in range(begin, end, step):
        last = min(first + step, end)
        positions = torch.arange(first, last, device=query.device)
        result = attend(sequence, sequence.tokens(query, first, last), positions, range(first, last), budget())
        sequence.tokens(output, first, last).copy_(result)


def attend(
    sequence: PagedSequence, query: torch.Tensor, positions: torch.Tensor, span: range, room: int
) -> torch.Tensor:
    """Return the attention of `query`, which is [kv_heads, tokens, heads / kv_heads, head], in the same shape.

    `positions` has each token's position, and all lie in `span`. The order of the additions depends only on `span`, the
    query's shape and `room`, the bytes that may be used. So equal arguments give equal bits, which last_block.py needs.
    """
    kv_heads, _, _, head_size = query.shape
    rows = query.to(torch.float32, memory_format=torch.contiguous_format).reshape(kv_heads, -1, head_size)
    window = sequence.batch.sliding_window if isinstance(sequence.batch, Batch) else 0
    oldest = max(0, span.start - window + 1) if window else 0
    by_distance = window > 0 or sequence.batch.alibi_slopes is not None
    step = _keys_per_read(query, sequence.block_size, by_distance, room)
    softmax = None
    for first in range(oldest - oldest % sequence.block_size, span.stop, step):
        count = round_up(min(step, span.stop - first), sequence.block_size)
        if count > SEGMENT and rows.shape[1] <= FEW_ROWS:
            count = round_up(count, SEGMENT)
        keys, values = read(sequence, first, count)
        scores = scores_of(rows, keys, sequence.scale)
        by_token = scores.view(*query.shape[:3], count)
        if by_distance:
            _weigh_by_distance(by_token, positions, first, window, sequence.batch.alibi_slopes)
        hide_later_keys(by_token, positions.view(-1, 1, 1), span.start, first)
        if softmax is None:
            softmax = Softmax(scores, values)
        else:
            softmax.add(scores, values)
        del keys, values, scores, by_token  # before the next read allocates its own
    assert softmax is not None
    return softmax.sums.div_(softmax.total).view(query.shape)


class Softmax:
    """A softmax over keys that come a stretch at a time.

    For each row it keeps the `sums` of weighted values and the `total` of the weights, in units of exp(`level`).
    """

    def __init__(self, scores: torch.Tensor, values: torch.Tensor) -> None:
        # Finite even where all these keys are hidden from a row, so that their weights are zero and not NaN.
        self.level = scores.amax(2, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
        self.sums, self.total = self._weigh(scores, values)

    def add(self, scores: torch.Tensor, values: torch.Tensor) -> None:
        """Take in the scores and values of more keys."""
        level = torch.maximum(self.level, scores.amax(2, keepdim=True))
        decay = (self.level - level).exp_()
        self.level = level
        sums, total = self._weigh(scores, values)
        self.sums.mul_(decay).add_(sums)
        self.total.mul_(decay).add_(total)

    def _weigh(self, scores: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Turn the scores into weights in place.

        Return the sums of the weighted values, and the total of the weights.
        """
        weights = scores.sub_(self.level).exp_()
        total = weights.sum(2, keepdim=True)
        kv_heads, rows, count = weights.shape
        if rows > FEW_ROWS or count <= SEGMENT:
            return torch.bmm(weights, values), total
        weights = weights.view(kv_heads, rows, -1, SEGMENT).transpose(1, 2)
        values = values.view(kv_heads, -1, SEGMENT, values.shape[2])
        return torch.matmul(weights, values).sum(1), total


def read(sequence: PagedSequence, first: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `count` keys and values from position `first` on, each as [kv_heads, count, head]."""
    _, kv_heads, head_size, _ = sequence.batch.value_cache.shape
    keys = sequence.batch.query.new_empty((kv_heads, count, head_size), dtype=torch.float32)
    values = torch.empty_like(keys)
    sequence.read(first, keys, values)
    return keys, values


def scores_of(query: torch.Tensor, keys: torch.Tensor, scale: float) -> torch.Tensor:
    """Return [kv_heads, rows, keys], in the query's type. The product applies the scale before it rounds."""
    scores = query.new_empty((query.shape[0], query.shape[1], keys.shape[1]))
    return scores.baddbmm_(query, keys.mT, beta=0, alpha=scale)


def hide_later_keys(scores: torch.Tensor, positions: torch.Tensor, earliest: int, first: int) -> None:
    """Set to minus infinity the score of each key that comes after its row's position.

    The first key has the position `first`. No row's position is below `earliest`, so keys up to there are left alone.
    """
    seen_by_all = max(0, earliest + 1 - first)
    count = scores.shape[-1]
    if seen_by_all < count:
        keys = torch.arange(first + seen_by_all, first + count, device=scores.device)
        scores[..., seen_by_all:].masked_fill_(keys > positions, -torch.inf)


def _weigh_by_distance(
    scores: torch.Tensor, positions: torch.Tensor, first: int, window: int, slopes: torch.Tensor | None
) -> None:
    """Apply ALiBi and the sliding window to [kv_heads, tokens, heads / kv_heads, keys]."""
    keys = torch.arange(first, first + scores.shape[3], dtype=torch.float32, device=scores.device)
    distance = positions.float().view(-1, 1, 1) - keys
    if slopes is not None:
        scores.sub_(slopes.to(scores.device).view(scores.shape[0], 1, -1, 1) * distance)
    if window:
        scores.masked_fill_(distance >= window, -torch.inf)


def _keys_per_read(query: torch.Tensor, block_size: int, by_distance: bool, room: int) -> int:
    """Return how many keys fit in `room` bytes at a time, with their values and scores."""
    kv_heads, tokens, sharing, head_size = query.shape
    score_bytes = 4 * kv_heads * tokens * sharing
    key_bytes = 10 * kv_heads * head_size  # key and value, and one of them as it left the cache
    key_bytes += score_bytes + tokens  # its scores and their mask
    if tokens * sharing <= FEW_ROWS:
        key_bytes += 2 * score_bytes  # their copy in segments, and the segments' sums
    if by_distance:
        key_bytes += score_bytes + 5 * tokens  # the bias, the distances and the window's mask
    keys = (room - 12 * query.numel()) // key_bytes
    return round_down(keys, SEGMENT if keys > SEGMENT else block_size)
