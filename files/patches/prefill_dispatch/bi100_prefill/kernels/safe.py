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
    budget = (settings.SCRATCH_MIB << 20) * 9 // 10  # the rest covers the allocator's rounding, and vectors
    token_bytes = 12 * heads * head_size  # the query, the result and one tile's result
    key_bytes = 12 * kv_heads * head_size  # key and value, and one of them as it left the cache
    pair_bytes = 8 * heads + 6  # scores and weights; distances and masks

    def fits(size: int, query: int, _context: int) -> bool:
        return size * (query * token_bytes + block * (key_bytes + query * pair_bytes)) <= budget // 3

    output = torch.empty_like(batch.query)
    with _tensor_cores(dtype != torch.float32):
        for group in groups(batch, fits):
            share = budget // group.size
            tokens = max(1, min(group.query, share // 4 // token_bytes))
            spare = share - tokens * token_bytes
            # Where scores take the room, several tiles of keys are read at once, which saves launches.
            tiles_per_read = max(1, tokens * pair_bytes // key_bytes // 8)
            keys = max(1, spare // (tiles_per_read * key_bytes + tokens * pair_bytes) // block) * block
            for begin in range(0, group.query, tokens):
                end = min(begin + tokens, group.query)
                group.store(
                    output,
                    begin,
                    end,
                    _Rows(group, begin, end, scale or head_size**-0.5, keys).attend(keys * tiles_per_read),
                )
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


def _matrices(tensor: torch.Tensor) -> torch.Tensor:
    """[size, kv_heads, tokens, heads, head] as a float32 matrix for each sequence and KV head."""
    copy = tensor.new_empty(tensor.shape, dtype=torch.float32).copy_(tensor)
    return copy.view(tensor.shape[0] * tensor.shape[1], -1, tensor.shape[-1])


class _Rows:
    """The new tokens `begin` to `end` of a group, and their attention over the keys seen so far, `tile` at a time."""

    def __init__(self, group: Group, begin: int, end: int, scale: float, tile: int) -> None:
        self.group, self.batch, self.begin, self.end, self.scale, self.tile = (
            group,
            group.batch,
            begin,
            end,
            scale,
            tile,
        )
        self.kv_heads = self.batch.key.shape[1]
        self.sharing = self.batch.query.shape[1] // self.kv_heads
        self.by_distance = bool(self.batch.sliding_window) or self.batch.alibi_slopes is not None
        self.query = _matrices(group.tokens(self.batch.query, begin, end))
        self.result = torch.zeros_like(self.query)
        self.log_total = self.query.new_full((*self.query.shape[:2], 1), -torch.inf)

    def attend(self, keys_per_read: int) -> torch.Tensor:
        group, window = self.group, self.batch.sliding_window
        reach = self.begin - window + 1 if window else -group.context  # oldest visible key, from the first new token
        for begin in range(max(0, group.least_context + reach) // self.tile * self.tile, group.context, keys_per_read):
            self._cached_keys(begin, min(begin + keys_per_read, group.context))
        for begin in range(max(0, reach), self.end, keys_per_read):
            self._new_keys(begin, min(begin + keys_per_read, self.end))
        return self._by_token(self.result)

    def _cached_keys(self, first: int, last: int) -> None:
        group, batch = self.group, self.batch
        _, _, head_size, block = batch.value_cache.shape
        dense = self.query.new_empty(2, group.size, self.kv_heads, round_up(last - first, block), head_size)
        group.read_cache(first, round_up(last, block), dense)
        tiles = dense.flatten(1, 2)[:, :, : last - first].split(self.tile, dim=2)
        for begin, tile in zip(range(first, last, self.tile), tiles, strict=True):
            self._merge(self._cached_scores(begin, tile[0]), tile[1], self.result, self.log_total)

    def _cached_scores(self, begin: int, keys: torch.Tensor) -> torch.Tensor:
        group, batch, end = self.group, self.batch, begin + keys.shape[1]
        scores = self._scores(self.query, keys)
        if self.by_distance:
            contexts = batch.context_lens[group.members].view(-1, 1, 1, 1, 1)
            self._weigh_by_distance(scores, self._distance(self.begin, begin, end) + contexts)
        if group.least_context < end:
            self._by_token(scores).masked_fill_(group.unused(begin, end)[:, None, None, None], HIDDEN)
        return scores

    def _new_keys(self, first: int, last: int) -> None:
        keys, values = (
            _matrices(self.group.tokens(tensor, first, last)).split(self.tile, dim=1)
            for tensor in (self.batch.key, self.batch.value)
        )
        for begin, key_tile, value_tile in zip(range(first, last, self.tile), keys, values, strict=True):
            token = max(begin, self.begin)  # earlier tokens see none of these keys
            rows = slice((token - self.begin) * self.sharing, None)
            scores = self._new_scores(token, begin, self.query[:, rows], key_tile)
            self._merge(scores, value_tile, self.result[:, rows], self.log_total[:, rows])

    def _new_scores(self, token: int, begin: int, query: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        scores, end = self._scores(query, keys), begin + keys.shape[1]
        if self.by_distance:
            self._weigh_by_distance(scores, self._distance(token, begin, end))
        if token < end:  # tokens from `end` on see all of these keys
            later = scores.new_ones(end - token, end - begin, dtype=torch.bool).triu_(token - begin + 1)
            self._by_token(scores)[:, :, : end - token].masked_fill_(later[:, None], HIDDEN)
        return scores

    def _by_token(self, matrices: torch.Tensor) -> torch.Tensor:
        return matrices.view(self.group.size, self.kv_heads, -1, self.sharing, matrices.shape[-1])

    def _distance(self, token: int, begin: int, end: int) -> torch.Tensor:
        """[tokens, 1, keys]: a token's index less a key's."""
        tokens = torch.arange(token, self.end, dtype=torch.float32, device=self.query.device)
        return tokens.view(-1, 1, 1) - torch.arange(begin, end, dtype=torch.float32, device=self.query.device)

    def _weigh_by_distance(self, scores: torch.Tensor, distance: torch.Tensor) -> None:
        slopes, window = self.batch.alibi_slopes, self.batch.sliding_window
        if slopes is not None:
            self._by_token(scores).addcmul_(slopes.to(scores.device).view(self.kv_heads, 1, -1, 1), distance, value=-1)
        if window:
            self._by_token(scores).masked_fill_(distance >= window, HIDDEN)

    def _scores(self, query: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        """The product applies the scale. A scaled query would be rounded by TF32."""
        return query.new_empty(*query.shape[:2], keys.shape[1]).baddbmm_(query, keys.mT, beta=0, alpha=self.scale)

    @staticmethod
    def _merge(scores: torch.Tensor, values: torch.Tensor, result: torch.Tensor, log_total: torch.Tensor) -> None:
        weights = scores.softmax(-1)
        # The largest weight is exp(largest score) / total, which gives the total without a second exp of the tile.
        log_tile = scores.amax(-1, keepdim=True).sub_(weights.amax(-1, keepdim=True).log_())
        result.lerp_(torch.bmm(weights, values), (log_tile - log_total).sigmoid_())
        torch.logaddexp(log_total, log_tile, out=log_total)
