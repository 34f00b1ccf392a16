"""The team's own prefill over the paged cache, in PyTorch. It takes the arguments of vLLM's Triton kernel."""

import torch


def attend(query, key, value, output, _dtype, key_cache, value_cache, block_tables, starts, lengths, contexts, *_):
    kv_heads, head_size, block_size = value_cache.shape[1:]
    group = query.shape[1] // kv_heads
    for table, start, length, context in zip(block_tables, starts.tolist(), lengths.tolist(), contexts.tolist()):
        new = slice(start, start + length - context)
        blocks = table[: -(-context // block_size)].long()
        old_keys = key_cache[blocks].permute(0, 3, 1, 2, 4).reshape(-1, kv_heads, head_size)[:context]
        old_values = value_cache[blocks].permute(0, 3, 1, 2).reshape(-1, kv_heads, head_size)[:context]
        keys = torch.cat([old_keys, key[new]]).repeat_interleave(group, 1).float()
        values = torch.cat([old_values, value[new]]).repeat_interleave(group, 1).float()
        scores = torch.einsum("qhd,khd->hqk", query[new].float(), keys) / head_size**0.5
        future = torch.ones_like(scores[0], dtype=torch.bool).triu(context + 1)
        output[new] = torch.einsum("hqk,khd->qhd", scores.masked_fill(future, -torch.inf).softmax(-1), values)
