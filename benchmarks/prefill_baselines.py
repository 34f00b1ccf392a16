"""What the prefill kernels are measured against. Both take one sequence at a time, and neither is tuned."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.bi100_prefill.batch import Batch
from vllm.bi100_prefill.kernels.fused import HAS_CAUSAL_BIAS

if HAS_CAUSAL_BIAS:
    from torch.nn.attention.bias import causal_lower_right

TILE = 512


def tiled(batch: Batch) -> torch.Tensor:
    """The fallback that operators run: a float32 running softmax over 512 keys at a time, each tile gathered anew."""
    output = torch.empty_like(batch.query)
    for table, rows, context in _sequences(batch):
        count = rows.stop - rows.start
        query = batch.query[rows].float().transpose(0, 1).unflatten(0, (batch.key.shape[1], -1))
        query = query * query.shape[-1] ** -0.5
        peak = query.new_full((*query.shape[:-1], 1), -torch.inf)
        total, result = torch.zeros_like(peak), torch.zeros_like(query)
        for begin in (*range(0, context, TILE), *range(context, context + count, TILE)):
            if begin < context:
                keys, values = _gather(batch, table, begin, min(begin + TILE, context))
            else:
                own = slice(begin - context, begin - context + TILE)
                keys, values = batch.key[rows][own].transpose(0, 1), batch.value[rows][own].transpose(0, 1)
            scores = query @ keys.float()[:, None].mT
            if begin >= context:
                later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(context - begin + 1)
                scores.masked_fill_(later, -torch.inf)
            new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
            weights, decay = (scores - new_peak).exp(), (peak - new_peak).exp()
            total = total * decay + weights.sum(-1, keepdim=True)
            result = result * decay + weights @ values.float()[:, None]
            peak = new_peak
        output[rows] = (result / total).flatten(0, 1).transpose(0, 1)
    return output


def sdpa(batch: Batch) -> torch.Tensor:
    """Gather a sequence's cache once, and hand it to PyTorch's fused attention, with no bound on memory."""
    output = torch.empty_like(batch.query)
    group = batch.query.shape[1] // batch.key.shape[1]
    for table, rows, context in _sequences(batch):
        count = rows.stop - rows.start
        keys, values = (
            torch.cat([cached, new[rows].transpose(0, 1)], dim=1).repeat_interleave(group, dim=0)[None]
            for cached, new in zip(_gather(batch, table, 0, context), (batch.key, batch.value), strict=True)
        )
        if HAS_CAUSAL_BIAS:
            mask: torch.Tensor = causal_lower_right(count, context + count)
        else:
            mask = torch.ones(count, context + count, dtype=torch.bool, device=keys.device).tril(context)
        query = batch.query[rows].transpose(0, 1)[None]
        output[rows] = scaled_dot_product_attention(query, keys, values, mask)[0].transpose(0, 1)
    return output


def _sequences(batch: Batch) -> Iterator[tuple[torch.Tensor, slice, int]]:
    lengths = batch.lengths
    for index, (start, count) in enumerate(zip(lengths.starts, lengths.queries, strict=True)):
        yield batch.block_tables[index], slice(start, start + count), lengths.contexts[index]


def _gather(batch: Batch, table: torch.Tensor, begin: int, end: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Keys and values as [kv_heads, tokens, head]; `begin` starts a block."""
    block = batch.value_cache.shape[3]
    blocks = table[begin // block : -(-end // block)]
    keys = batch.key_cache[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)
    values = batch.value_cache[blocks].permute(1, 0, 3, 2).flatten(1, 2)
    return keys[:, : end - begin], values[:, : end - begin]
