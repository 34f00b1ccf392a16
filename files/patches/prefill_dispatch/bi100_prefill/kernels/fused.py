"""PyTorch's fused attention, over a dense copy of each sequence's keys and values."""

from __future__ import annotations

from functools import lru_cache
from importlib.util import find_spec

import torch
from torch.nn.functional import scaled_dot_product_attention

from .. import settings
from ..batch import Batch, OverBudget
from . import last_block
from .sequences import PagedSequence, round_down, round_up, sequences

# Before torch 2.3, queries that follow a context need a mask in memory.
HAS_CAUSAL_BIAS = find_spec("torch.nn.attention") is not None
MASK_ELEMENTS = 2  # for a pair of query and key, and each KV head: the mask, and a copy that PyTorch may make
FEWEST_TOKENS = 64  # with less room than this beside the keys, the safe kernel does better


def run(batch: Batch) -> torch.Tensor:
    """Return the attention of the new tokens, with each sequence's last block done in float32."""
    return last_block.overwrite(attend(batch), batch)


def attend(batch: Batch) -> torch.Tensor:
    """Return the attention of all tokens by this kernel alone."""
    output = torch.empty_like(batch.query)
    for sequence in sequences(batch):
        _fill(output, sequence)
    return output


def _fill(output: torch.Tensor, sequence: PagedSequence) -> None:
    """Write the attention of one sequence's new tokens, as many at a time as fit in the scratch memory."""
    # On a CPU, PyTorch would turn the causal bias into a mask whose memory we haven't counted. So build the mask here.
    masked = not (HAS_CAUSAL_BIAS and output.is_cuda)
    tokens, keys_per_read = _sizes(sequence, masked)
    keys, values = _dense(sequence, keys_per_read)
    for begin in range(sequence.context, sequence.length, tokens):
        end = min(begin + tokens, sequence.length)
        # Each KV head is passed as one entry of the batch. `expand` shows its keys to all its query heads without
        # copying them.
        query = sequence.tokens(sequence.batch.query, begin, end).transpose(1, 2)
        key = keys[:, None, :end].expand(-1, query.shape[1], -1, -1)
        value = values[:, None, :end].expand(-1, query.shape[1], -1, -1)
        if begin == 0:
            result = scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            mask = _mask(query, begin, end) if masked else _causal_bias(end - begin, end)
            result = scaled_dot_product_attention(query, key, value, mask)
        sequence.tokens(output, begin, end).copy_(result.transpose(1, 2))


def _sizes(sequence: PagedSequence, masked: bool) -> tuple[int, int]:
    """Return how many new tokens to attend at a time, and how many keys to copy from the cache at a time.

    Each must fit in the scratch memory that the dense keys and values leave. Raise `OverBudget` if too few tokens do.
    """
    query = sequence.batch.query
    _, kv_heads, head_size, block = sequence.batch.value_cache.shape
    budget = (settings.SCRATCH_MIB << 20) * 3 // 4  # the rest is for the fused kernel's own partial sums
    key_bytes = kv_heads * head_size * query.element_size()
    token_bytes = 4 * query.shape[1] * head_size * query.element_size()
    if masked:
        token_bytes += MASK_ELEMENTS * kv_heads * sequence.length * query.element_size()
    room = budget - 2 * (sequence.length + block) * key_bytes
    tokens = room // token_bytes
    if tokens < min(sequence.length - sequence.context, FEWEST_TOKENS):
        raise OverBudget(f"a context of {sequence.context} tokens doesn't fit in bi100_prefill_scratch_mib")
    return tokens, round_down(room // key_bytes, block)


def _dense(sequence: PagedSequence, keys_per_read: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a copy of all the sequence's keys and values, each as [kv_heads, tokens, head]."""
    _, kv_heads, head_size, block = sequence.batch.value_cache.shape
    keys = sequence.batch.query.new_empty((kv_heads, round_up(sequence.length, block), head_size))
    values = torch.empty_like(keys)
    for first in range(0, sequence.length, keys_per_read):
        read = slice(first, first + keys_per_read)
        sequence.read(first, keys[:, read], values[:, read])
    return keys, values


@lru_cache(maxsize=16)
def _causal_bias(tokens: int, keys: int) -> torch.Tensor:
    """Return PyTorch's causal bias for new tokens that follow a context.

    Its sizes are set afterwards. Given the real ones, causal_lower_right reserves 8 bytes of host memory for each pair,
    and never uses them.
    """
    from torch.nn.attention.bias import causal_lower_right

    bias = causal_lower_right(1, 1)
    bias.seq_len_q = tokens
    bias.seq_len_kv = keys
    return bias


def _mask(query: torch.Tensor, begin: int, end: int) -> torch.Tensor:
    """Return the causal mask as [1, 1, tokens, keys]. Its rows start on multiples of 16, as the fused kernels want."""
    mask = query.new_full((1, 1, end - begin, round_up(end, 16)), -torch.inf)
    return mask.triu_(begin + 1)[..., :end]
