"""PyTorch's fused attention, over a dense copy of each sequence's keys and values."""

from __future__ import annotations

from functools import lru_cache
from importlib.util import find_spec

import torch
from torch.nn.functional import scaled_dot_product_attention

from .. import settings
from ..batch import Batch, OverBudget
from .groups import Group, groups, round_up

# Before torch 2.3, queries that follow a context need a mask in memory.
HAS_CAUSAL_BIAS = find_spec("torch.nn.attention") is not None
MASK_ELEMENTS = 2  # for a pair of query and key, and each KV head: the mask, and a copy that PyTorch may make
FEWEST_TOKENS = 64  # with less room than this beside the keys, the safe kernel does better


def run(batch: Batch) -> torch.Tensor:
    heads, kv_heads, head_size, _, block = batch.geometry[:5]
    budget = (settings.SCRATCH_MIB << 20) * 3 // 4  # the rest is for the fused kernel's own partial sums
    key_bytes = 2 * kv_heads * head_size * batch.query.element_size()
    token_bytes = 4 * heads * head_size * batch.query.element_size()
    pair_bytes = MASK_ELEMENTS * kv_heads * batch.query.element_size()

    def room(size: int, length: int, masked: bool) -> tuple[int, int]:
        """Beside the dense keys: for how many new tokens at a time, or for how many blocks on their way in."""
        spare = budget // size - (length + block) * key_bytes
        return spare // (token_bytes + masked * length * pair_bytes), max(1, spare // (key_bytes * block // 2))

    output = torch.empty_like(batch.query)
    for group in groups(batch, lambda size, query, context: room(size, context + query, True)[0] >= query):
        # Off the card, the causal bias would build a mask by itself, outside our budget.
        masked = group.least_context < group.context or not (HAS_CAUSAL_BIAS and batch.query.is_cuda)
        tokens, blocks = room(group.size, group.context + group.query, masked)
        if tokens < min(group.query, FEWEST_TOKENS):
            raise OverBudget(f"a context of {group.context} tokens doesn't fit in bi100_prefill_scratch_mib")
        _attend(group, output, tokens, masked, blocks)
    return output


def _attend(group: Group, output: torch.Tensor, tokens: int, masked: bool, blocks_per_read: int) -> None:
    dense = _dense(group, blocks_per_read)
    _, size, kv_heads, _, head_size = dense.shape
    half, _, per_head, per_token, _ = dense.stride()
    for begin in range(0, group.query, tokens):
        end = min(begin + tokens, group.query)
        visible = group.context + end
        # A KV head is a batch entry, whose query heads all see it through a stride of zero.
        query = group.tokens(group.batch.query, begin, end).flatten(0, 1).transpose(1, 2)
        shape, strides = (size * kv_heads, query.shape[1], visible, head_size), (per_head, 0, per_token, 1)
        key, value = dense.as_strided(shape, strides), dense.as_strided(shape, strides, half)
        if visible == end - begin:
            result = scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            mask = _mask(group, begin, end) if masked else _causal_bias(end - begin, visible)
            result = scaled_dot_product_attention(query, key, value, mask)
        group.store(output, begin, end, result.transpose(1, 2).unflatten(0, (size, kv_heads)))


def _dense(group: Group, blocks_per_read: int) -> torch.Tensor:
    """Keys and values as [2, size, kv_heads, tokens, head]. The new ones start at the group's longest context."""
    batch = group.batch
    _, kv_heads, head_size, block = batch.value_cache.shape
    length, cached = group.context + group.query, round_up(group.context, block)
    dense = batch.key.new_empty(2, group.size, kv_heads, round_up(length, block), head_size)
    for begin in range(0, cached, blocks_per_read * block):
        group.read_cache(begin, min(begin + blocks_per_read * block, cached), dense, begin)
    for index, tensor in enumerate((batch.key, batch.value)):
        dense[index, :, :, group.context : length, None] = group.tokens(tensor, 0, group.query)
    return dense


@lru_cache(maxsize=16)
def _causal_bias(tokens: int, keys: int) -> torch.Tensor:
    """Given the real sizes, causal_lower_right reserves 8 bytes of host memory for each pair, and never uses them."""
    from torch.nn.attention.bias import causal_lower_right

    bias = causal_lower_right(1, 1)
    bias.seq_len_q, bias.seq_len_kv = tokens, keys
    return bias


def _mask(group: Group, begin: int, end: int) -> torch.Tensor:
    """[size * kv_heads, 1, tokens, keys], or with a first dimension of 1 where all contexts are equal."""
    batch, visible = group.batch, group.context + end
    # Rows start on multiples of 16, as the fused kernels want.
    mask = batch.query.new_full((1, 1, end - begin, round_up(visible, 16)), -torch.inf).triu_(group.context + begin + 1)
    if group.least_context < group.context:
        mask = mask.repeat(group.size, batch.key.shape[1], 1, 1)
        mask[..., : group.context].masked_fill_(group.unused(0, group.context)[:, None, None], -torch.inf)
    return mask.flatten(0, 1)[:, None, :, :visible]
