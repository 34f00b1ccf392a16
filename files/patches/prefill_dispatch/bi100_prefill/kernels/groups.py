"""Dense views of a ragged, paged batch, for the kernels that are written in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import torch

from ..batch import FP8_TYPES, Batch

# Below this many pairs of query and key, launching a sequence's own operations costs more than padding it.
FREE_PADDING = 1 << 18


class Group:
    """Neighbouring sequences, padded to `query` new tokens and `context` cached ones."""

    def __init__(self, batch: Batch, first: int, end: int) -> None:
        self.batch = batch
        self.members = slice(first, end)
        self.size = end - first
        self.start = batch.lengths.starts[first]
        queries, contexts = batch.lengths.queries[first:end], batch.lengths.contexts[first:end]
        self.query, self.context, self.least_context = max(queries), max(contexts), min(contexts)
        self.queries = queries
        self.even = min(queries) == self.query

    @cached_property
    def _rows(self) -> torch.Tensor:
        """[size, query]: each token's row in the batch. Padding repeats a sequence's last token."""
        steps = torch.arange(self.query, device=self.batch.query.device)
        starts = self.batch.query_start_loc[self.members.start : self.members.stop + 1, None]
        return torch.minimum(starts[:-1] + steps, starts[1:] - 1)

    def tokens(self, tensor: torch.Tensor, begin: int, end: int) -> torch.Tensor:
        """[size, end - begin, heads, head] of a tensor that has a row for each new token."""
        if self.even:
            rows = tensor[self.start : self.start + self.size * self.query]
            return rows.unflatten(0, (self.size, self.query))[:, begin:end]
        return tensor[self._rows[:, begin:end]]

    def store(self, output: torch.Tensor, begin: int, end: int, values: torch.Tensor) -> None:
        """The reverse of `tokens`, for `values` of [size, end - begin, kv_heads, heads / kv_heads, head]."""
        if self.even:
            self.tokens(output, begin, end).view(values.shape).copy_(values)
            return
        for member, (start, query) in enumerate(
            zip(self.batch.lengths.starts[self.members], self.queries, strict=True)
        ):
            rows = output[start : start + query][begin:end]
            rows.unflatten(1, values.shape[2:4]).copy_(values[member, : len(rows)])

    def unused(self, begin: int, end: int) -> torch.Tensor:
        """[size, end - begin]: true for the cached positions that lie past a sequence's context."""
        return torch.arange(begin, end, device=self.batch.query.device) >= self.batch.context_lens[self.members, None]

    def read_cache(self, begin: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Fill `keys` and `values`, both [size, kv_heads, whole blocks of tokens, head], from position `begin`.

        Slots past a sequence's end may hold NaN. Those before `self.context` are zeroed; the caller cuts off the rest.
        """
        batch = self.batch
        _, kv_heads, head_size, block = batch.value_cache.shape
        end = begin + keys.shape[2]
        table = batch.block_tables[self.members, begin // block : end // block]
        unused = self.unused(begin, end) if self.least_context < min(end, self.context) else None
        if unused is not None:
            table = table.masked_fill(unused[:, ::block], 0)
        blocks = table.flatten()
        for cache, dense, scale in ((batch.key_cache, keys, batch.k_scale), (batch.value_cache, values, batch.v_scale)):
            # The value cache is laid out like a key cache whose x is 1.
            pages = cache.index_select(0, blocks).view(
                self.size, -1, kv_heads, cache.shape[2], block, head_size // cache.shape[2]
            )
            if batch.kv_cache_dtype != "auto":
                pages = pages.view(FP8_TYPES[batch.kv_cache_dtype])
            pages = pages.permute(0, 2, 1, 4, 3, 5)
            dense.view(pages.shape).copy_(pages)
            del pages
            if batch.kv_cache_dtype != "auto":
                dense.mul_(scale)
            if unused is not None:
                dense.masked_fill_(unused[:, None, :, None], 0)


def groups(batch: Batch, fits: Callable[[int, int, int], bool]) -> Iterator[Group]:
    """Join neighbours while padding at most doubles their work and `fits(size, query, context)` holds."""
    queries, contexts = batch.lengths.queries, batch.lengths.contexts
    first = widest = deepest = work = 0
    for index, (query, context) in enumerate(zip(queries, contexts, strict=True)):
        size, own_work = index - first + 1, query * (context + query) + FREE_PADDING
        widest, deepest, work = max(widest, query), max(deepest, context), work + own_work
        if size > 1 and (size * widest * (deepest + widest) > 2 * work or not fits(size, widest, deepest)):
            yield Group(batch, first, index)
            first, widest, deepest, work = index, query, context, own_work
    if queries:
        yield Group(batch, first, len(queries))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
