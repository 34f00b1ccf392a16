"""The fallback that a site has written into its own paged_attn.py. Importing fails where there is none."""

import torch
from vllm.attention.ops.paged_attn import PagedAttention

from ..batch import Batch

_forward = PagedAttention._forward_prefix_pytorch


def run(batch: Batch) -> torch.Tensor:
    return _forward(
        batch.query,
        batch.key,
        batch.value,
        batch.key_cache,
        batch.value_cache,
        batch.block_tables,
        batch.query_start_loc,
        batch.seq_lens,
        batch.context_lens,
    )
