"""The fallback that needs no probe: float32 matrix products and softmax, over tiles sized to the scratch budget.

The query heads of one KV head are rows of one matrix, so keys are never repeated, and small sequences share a product.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import settings
from ..batch import Batch
from .groups import Group, groups, round_up

# Finite, so that a row whose keys in one tile are all hidden gets no weight there, rather than NaN.
HIDDEN = -1e30


def run(batch: Batch, scale: float | None = None) -> torch.Tensor:
    heads, kv_heads, head_size, dtype, block = batch.geometry[:5]
    budget = (settings.SCRATCH_MIB << 20) * 9 // 10  # the rest covers the allocator's rounding and vectors
    token_bytes = 16 * heads * head_size  # the query, twice while it is converted; the result; one tile's result
    key_bytes = 12 * kv_heads * head_size  # key and value, and one of them as it left the cache
    pair_bytes = 8 * heads + 6  # scores and weights; distances and masks
    step = max(block, 16) if block & (block - 1) == 0 else block  # whole blocks, and rows aligned for the product

    def fits(size: int, query: int, _context: int) -> bool:
        return size * (query * token_bytes + step * (key_bytes + query * pair_bytes)) <= budget // 3

    output = torch.empty_like(batch.query)
    with _tensor_cores(dtype != torch.float32):
        for group in groups(batch, fits):
            share = budget // group.size
            tokens = max(1, min(group.query, share // 3 // token_bytes))
            keys = max(1, (share - tokens * token_bytes) // (key_bytes + tokens * pair_bytes) // step) * step
            for begin in range(0, group.query, tokens):
                end = min(begin + tokens, group.query)
                group.store(output, begin, end, _Rows(group, begin, end, scale or head_size**-0.5).attend(keys))
    return output


@contextmanager
def _tensor_cores(allowed: bool) -> Iterator[None]:
    """TF32 holds every float16 and bfloat16 value exactly and sums in float32, so their scores lose nothing by it."""
    matmul = torch.backends.cuda.matmul
    before = matmul.allow_tf32
    matmul.allow_tf32 = allowed or before
    try:
        yield
    finally:
        matmul.allow_tf32 = before


def _float_by_head(tensor: torch.Tensor) -> torch.Tensor:
    """[size, tokens, kv_heads, ...] as a contiguous float32 [size, kv_heads, tokens, ...]."""
    tensor = tensor.transpose(1, 2)
    return tensor.new_empty(tensor.shape, dtype=torch.float32).copy_(tensor)


class _Rows:
    """The new tokens `begin` to `end` of a group, and their attention over the keys seen so far."""

    def __init__(self, group: Group, begin: int, end: int, scale: float) -> None:
        self.group, self.batch, self.begin, self.end, self.scale = group, group.batch, begin, end, scale
        query = group.tokens(self.batch.query, begin, end).unflatten(2, (self.batch.key.shape[1], -1))
        self.query = _float_by_head(query)  # [size, kv_heads, tokens, heads / kv_heads, head]
        self.result = torch.zeros_like(self.query)
        self.log_total = self.query.new_full((*self.query.shape[:-1], 1), -torch.inf)

    def attend(self, tile: int) -> torch.Tensor:
        """Return [size, tokens, kv_heads, heads / kv_heads, head], taking `tile` keys at a time."""
        group, window = self.group, self.batch.sliding_window
        reach = self.begin - window + 1 if window else -group.context  # oldest visible key, from the first new token
        for begin in range(max(0, group.least_context + reach) // tile * tile, group.context, tile):
            self._cached_keys(begin, min(begin + tile, group.context))
        for begin in range(max(0, reach), self.end, tile):
            self._new_keys(begin, min(begin + tile, self.end))
        return self.result.transpose(1, 2)

    def _cached_keys(self, begin: int, end: int) -> None:
        group, batch = self.group, self.batch
        _, kv_heads, head_size, block = batch.value_cache.shape
        keys, values = self.query.new_empty(2, group.size, kv_heads, round_up(end - begin, block), head_size)
        group.read_cache(begin, keys, values)
        scores = self._scores(0, keys[:, :, : end - begin])
        if batch.sliding_window or batch.alibi_slopes is not None:
            distance = self._distance(0, begin, end) + batch.context_lens[group.members].view(-1, 1, 1, 1, 1)
            self._weigh_by_distance(scores, distance)
        if group.least_context < end:
            scores.masked_fill_(group.unused(begin, end)[:, None, None, None], HIDDEN)
        self._merge(0, scores, values[:, :, : end - begin])

    def _new_keys(self, begin: int, end: int) -> None:
        skip = max(0, begin - self.begin)  # tokens that come before all of these keys
        scores = self._scores(skip, _float_by_head(self.group.tokens(self.batch.key, begin, end)))
        distance = self._distance(skip, begin, end)
        self._weigh_by_distance(scores, distance)
        early = max(0, end - self.begin - skip)  # tokens that come before some of them
        scores[:, :, :early].masked_fill_(distance[:early] < 0, HIDDEN)
        self._merge(skip, scores, _float_by_head(self.group.tokens(self.batch.value, begin, end)))

    def _distance(self, skip: int, begin: int, end: int) -> torch.Tensor:
        """[tokens, 1, keys]: a token's index less a key's."""
        tokens = torch.arange(self.begin + skip, self.end, dtype=torch.float32, device=self.query.device)
        return tokens[:, None, None] - torch.arange(begin, end, dtype=torch.float32, device=self.query.device)

    def _weigh_by_distance(self, scores: torch.Tensor, distance: torch.Tensor) -> None:
        slopes = self.batch.alibi_slopes
        if slopes is not None:
            scores.addcmul_(slopes.to(scores.device).view(scores.shape[1], 1, -1, 1), distance, value=-1)
        if self.batch.sliding_window:
            scores.masked_fill_(distance >= self.batch.sliding_window, HIDDEN)

    def _scores(self, skip: int, keys: torch.Tensor) -> torch.Tensor:
        """[size, kv_heads, tokens, heads / kv_heads, keys]. Scaling the query instead would make TF32 round it."""
        query = self.query[:, :, skip:]
        scores = query.new_empty(*query.shape[:-1], keys.shape[2])
        _matrices(scores).baddbmm_(_matrices(query), keys.flatten(0, 1).mT, beta=0, alpha=self.scale)
        return scores

    def _merge(self, skip: int, scores: torch.Tensor, values: torch.Tensor) -> None:
        weights = scores.softmax(-1)
        # The largest weight is exp(largest score) / total, which gives the total without a second exp of the tile.
        log_tile = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log_()
        result, log_total = self.result[:, :, skip:], self.log_total[:, :, skip:]
        tile = torch.bmm(_matrices(weights), values.flatten(0, 1)).view(result.shape)
        result.lerp_(tile, (log_tile - log_total).sigmoid_())
        torch.logaddexp(log_total, log_tile, out=log_total)


def _matrices(tensor: torch.Tensor) -> torch.Tensor:
    """A view with one matrix for each sequence and KV head."""
    return tensor.view(tensor.shape[0] * tensor.shape[1], -1, tensor.shape[-1])
