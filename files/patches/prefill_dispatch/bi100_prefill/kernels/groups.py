"""Dense views of a ragged, paged batch, for the kernels that are written in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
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
        """[size, kv_heads, end - begin, heads / kv_heads, head] of a tensor that has a row for each new token."""
        if self.even:
            return self._by_head(tensor, self.start + begin, end - begin, self.query)
        return self._by_head(tensor[self._rows[:, begin:end].flatten()], 0, end - begin, end - begin)

    def _by_head(self, tensor: torch.Tensor, first: int, count: int, pitch: int) -> torch.Tensor:
        """One view in place of a chain of five, because small prefills wait for the host and not for the card."""
        (_, heads, head_size), (per_token, per_head, per_dim) = tensor.shape, tensor.stride()
        kv_heads = self.batch.key.shape[1]
        return tensor.as_strided(
            (self.size, kv_heads, count, heads // kv_heads, head_size),
            (pitch * per_token, heads // kv_heads * per_head, per_token, per_head, per_dim),
            tensor.storage_offset() + first * per_token,
        )

    def store(self, output: torch.Tensor, begin: int, end: int, values: torch.Tensor) -> None:
        """The reverse of `tokens`."""
        if self.even:
            self.tokens(output, begin, end).copy_(values)
            return
        for member, (start, query) in enumerate(
            zip(self.batch.lengths.starts[self.members], self.queries, strict=True)
        ):
            rows = output[start : start + query][begin:end]
            rows.unflatten(1, (values.shape[1], values.shape[3])).copy_(values[member, :, : len(rows)].transpose(0, 1))

    def unused(self, begin: int, end: int) -> torch.Tensor:
        """[size, end - begin]: true for the cached positions that lie past a sequence's context."""
        return torch.arange(begin, end, device=self.batch.query.device) >= self.batch.context_lens[self.members, None]

    def read_cache(self, begin: int, end: int, dense: Iterable[torch.Tensor], offset: int = 0) -> None:
        """Copy the cached positions `begin` to `end`, both on block boundaries, into `dense` from position `offset`.

        `dense` is the keys and the values, each [size, kv_heads, tokens, head] in any layout. Slots past a sequence's
        end may hold NaN: those before `self.context` are zeroed, and the caller cuts off the rest.
        """
        batch = self.batch
        _, kv_heads, head_size, block = batch.value_cache.shape
        table = batch.block_tables[self.members, begin // block : end // block]
        unused = self.unused(begin, end) if self.least_context < min(end, self.context) else None
        if unused is not None:
            table = table.masked_fill(unused[:, ::block], 0)
        blocks = table.flatten()
        fp8 = FP8_TYPES.get(batch.kv_cache_dtype)
        caches = (batch.key_cache, batch.k_scale), (batch.value_cache, batch.v_scale)
        for target, (cache, scale) in zip(dense, caches, strict=True):
            # The target as the cache orders it. The value cache is like a key cache whose x is 1.
            x = head_size // cache.shape[2]
            per_sequence, per_head, per_token, per_dim = target.stride()
            shape = (self.size, (end - begin) // block, kv_heads, head_size // x, block, x)
            strides = (per_sequence, block * per_token, per_head, x * per_dim, per_token, per_dim)
            pages = target.as_strided(shape, strides, target.storage_offset() + offset * per_token)
            if fp8:
                pages.copy_(cache.index_select(0, blocks).view(shape).view(fp8)).mul_(scale)
            else:
                pages.copy_(cache.index_select(0, blocks).view(shape))
            if unused is not None:
                target[:, :, offset : offset + end - begin].masked_fill_(unused[:, None, :, None], 0)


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
