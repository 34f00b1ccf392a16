"""Print how far `forward_prefix` is from dense attention. On the vendor's unpatched tree it raises NameError."""

import torch
from vllm.attention.ops.paged_attn import PagedAttention

HEADS, SIZE, BLOCK, CACHED, TOKENS = 2, 64, 16, 32, 48

torch.manual_seed(0)
query, key, value = torch.randn(3, TOKENS, HEADS, SIZE)
key_cache = key.view(-1, BLOCK, HEADS, SIZE // 4, 4).permute(0, 2, 3, 1, 4).contiguous()
value_cache = value.view(-1, BLOCK, HEADS, SIZE).permute(0, 2, 3, 1).contiguous()
new = TOKENS - CACHED
table, starts, lengths, contexts = (torch.tensor(each).int() for each in ([[0, 1, 2]], [0, new], [TOKENS], [CACHED]))

paged = PagedAttention.forward_prefix(
    *(query[CACHED:], key[CACHED:], value[CACHED:], "auto", key_cache, value_cache),
    *(table, starts, lengths, contexts, new, None, None, 1.0, 1.0),
)
heads_first = (each.transpose(0, 1) for each in (query, key, value))
dense = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(0, 1)
print(f"{(paged - dense[CACHED:]).abs().max():f}")
