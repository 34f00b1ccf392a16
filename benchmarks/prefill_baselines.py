"""A likeness of the functions that operators run, written from their description. Both take one sequence at a time."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from vllm.bi100_prefill.batch import Batch, DecodeStep

TILE = 512


def tiled(batch: Batch) -> torch.Tensor:
    """Prefill as operators do: by a float32 running softmax over 512 keys at a time, each tile gathered anew."""
    output = torch.empty_like(batch.query)
    for table, rows, context in _sequences(batch):
        count = rows.stop - rows.start
        query = batch.query[rows].transpose(0, 1).float().unflatten(0, (batch.key.shape[1], -1))
        query = query * query.shape[-1] ** -0.5
        peak = query.new_full((*query.shape[:-1], 1), -torch.inf)
        total = torch.zeros_like(peak)
        result = torch.zeros_like(query)
        for begin in (*range(0, context, TILE), *range(context, context + count, TILE)):
            if begin < context:
                keys, values = _gather(batch, table, begin, min(begin + TILE, context))
            else:
                own = slice(begin - context, begin - context + TILE)
                keys = batch.key[rows][own].transpose(0, 1)
                values = batch.value[rows][own].transpose(0, 1)
            scores = query @ keys.float()[:, None].mT
            if begin >= context:
                later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(context - begin + 1)
                scores.masked_fill_(later, -torch.inf)
            new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
            weights = (scores - new_peak).exp_()
            decay = (peak - new_peak).exp()
            total.mul_(decay).add_(weights.sum(-1, keepdim=True))
            result.mul_(decay).add_(weights @ values.float()[:, None])
            peak = new_peak
        output[rows] = (result / total).flatten(0, 1).transpose(0, 1)
    return output


def gathered(step: DecodeStep) -> torch.Tensor:
    """Decode as operators do: by two products and a softmax, over float32 copies of all the keys and values."""
    output = torch.empty_like(step.query)
    _, kv_heads, head_size, block = step.value_cache.shape
    for index, table in enumerate(step.block_tables):
        length = int(step.seq_lens[index])
        blocks = table[: -(-length // block)]
        keys = step.key_cache[blocks].permute(0, 3, 1, 2, 4).reshape(-1, kv_heads, head_size)[:length]
        values = step.value_cache[blocks].permute(0, 3, 1, 2).reshape(-1, kv_heads, head_size)[:length]
        keys = keys.permute(1, 2, 0).contiguous().float()
        values = values.transpose(0, 1).contiguous().float()
        query = step.query[index].float().view(kv_heads, -1, 1, head_size) * step.scale
        output[index] = ((query @ keys[:, None]).softmax(-1) @ values[:, None]).flatten(0, 2)
    return output


def _sequences(batch: Batch) -> Iterator[tuple[torch.Tensor, slice, int]]:
    """Yield each sequence's block table, its rows in the query, and its number of cached tokens."""
    lengths = batch.lengths
    for index, (start, count) in enumerate(zip(lengths.starts, lengths.queries, strict=True)):
        yield batch.block_tables[index], slice(start, start + count), lengths.contexts[index]


def _gather(batch: Batch, table: torch.Tensor, begin: int, end: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the cached keys and values from `begin`, which starts a block, to `end`, as [kv_heads, tokens, head]."""
    block = batch.value_cache.shape[3]
    blocks = table[begin // block : -(-end // block)]
    keys = batch.key_cache[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)
    values = batch.value_cache[blocks].permute(1, 0, 3, 2).flatten(1, 2)
    return keys[:, : end - begin], values[:, : end - begin]
