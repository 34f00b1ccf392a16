"""One sequence of a ragged, paged batch, as the kernels that are written in PyTorch see it.

A position counts tokens from the start of the sequence, whether they are cached or new.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..batch import FP8_TYPES, Batch, DecodeStep


@dataclass(frozen=True)
class PagedSequence:
    batch: Batch | DecodeStep
    index: int
    start: int  # the row of its first new token in the batch
    context: int  # how many of its tokens are read from the cache
    length: int
    scale: float

    @property
    def block_size(self) -> int:
        return self.batch.value_cache.shape[3]

    @property
    def last_block(self) -> int:
        """The position of the last block boundary before the final token. A prefix cache can hold all before it."""
        return (self.length - 1) // self.block_size * self.block_size

    def tokens(self, tensor: torch.Tensor, begin: int, end: int) -> torch.Tensor:
        """Return a view of the new tokens at these positions, as [kv_heads, tokens, heads / kv_heads, head]."""
        kv_heads = self.batch.value_cache.shape[1]
        rows = tensor.narrow(0, self.start + begin - self.context, end - begin)
        return rows.view(end - begin, kv_heads, -1, rows.shape[2]).transpose(0, 1)

    def read(self, first: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Fill `keys` and `values` from position `first` on, with zeros past the sequence's end.

        Both are [kv_heads, tokens, head], in any type and layout. They begin and end on block boundaries.
        """
        batch = self.batch
        last = first + keys.shape[1]
        if first < self.context:
            self._read_cache(first, min(last, self.context), keys, values)
        begin = max(first, self.context)
        end = min(last, self.length)
        if begin < end:
            assert isinstance(batch, Batch)
            keys[:, begin - first : end - first, None] = self.tokens(batch.key, begin, end)
            values[:, begin - first : end - first, None] = self.tokens(batch.value, begin, end)
        if end < last:  # unused slots of the cache may hold NaN, which a weight of zero wouldn't cancel
            keys[:, end - first :].zero_()
            values[:, end - first :].zero_()

    def _read_cache(self, first: int, last: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Copy the cached blocks that hold the positions `first` to `last` into the start of `keys` and `values`."""
        batch = self.batch
        _, kv_heads, head_size, block = batch.value_cache.shape
        blocks = batch.block_tables[self.index, first // block : round_up(last, block) // block]
        fp8 = FP8_TYPES.get(batch.kv_cache_dtype)
        for dense, cache, scale in (keys, batch.key_cache, batch.k_scale), (values, batch.value_cache, batch.v_scale):
            # `target` is a view of the dense tensor with the cache's dimensions, so that one copy reorders the blocks.
            # The value cache has the layout of a key cache whose x is 1.
            x = head_size // cache.shape[2]
            per_head, per_token, per_dim = dense.stride()
            shape = (blocks.shape[0], kv_heads, head_size // x, block, x)
            target = dense.as_strided(shape, (block * per_token, per_head, x * per_dim, per_token, per_dim))
            pages = cache.index_select(0, blocks).view(shape)
            if fp8:
                target.copy_(pages.view(fp8)).mul_(scale)
            else:
                target.copy_(pages)
            del pages  # free the keys' copy before the values' is made


def sequences(batch: Batch, scale: float | None = None) -> list[PagedSequence]:
    """Return the sequences that have new tokens. Without a `scale` of the scores, they get the usual one."""
    lengths = batch.lengths
    scale = scale or batch.query.shape[2] ** -0.5
    spans = zip(lengths.starts, lengths.contexts, lengths.queries, strict=True)
    return [
        PagedSequence(batch, index, start, context, context + new, scale)
        for index, (start, context, new) in enumerate(spans)
        if new > 0
    ]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def round_down(count: int, multiple: int) -> int:
    """Return the largest multiple of `multiple` that is at most `count`, but never less than `multiple` itself."""
    return max(1, count // multiple) * multiple
