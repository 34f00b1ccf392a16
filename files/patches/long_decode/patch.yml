format: 1
description: Send decode steps above bi100_decode_limit to a kernel that the probe has proven, or to a PyTorch fallback
family: triton_prefill
package: vllm
versions: "==0.6.3"
requires: [prefill_dispatch]
# vLLM's own operators have a second decode kernel for long sequences. The vendor's, which are on ixformer, don't.
applies_if:
  file: vllm/_custom_ops.py
  text: ixformer
check: vllm.bi100_prefill.decode_probe
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_decode
    allow_parameters:
      - query
      - key_cache
      - value_cache
      - block_tables
      - seq_lens
      - max_seq_len
      - kv_cache_dtype
      - num_kv_heads
      - head_mapping
      - scale
      - alibi_slopes
      - k_scale
      - v_scale
      - tp_rank
      - blocksparse_local_blocks
      - blocksparse_vert_stride
      - blocksparse_block_size
      - blocksparse_head_sliding_step
  - file: vllm/attention/ops/paged_attn.py
    append: |
      from vllm.bi100_prefill.decode import DecodeDispatcher as _Bi100DecodeDispatcher
      PagedAttention._bi100_forward_decode = staticmethod(PagedAttention.forward_decode)
      PagedAttention.forward_decode = staticmethod(_Bi100DecodeDispatcher(PagedAttention.forward_decode).forward_decode)
notes:
  - say: this install has a forward_decode of its own. It is kept as the kernel `decode_site`, and competes with the built-in ones
    unless:
      file: vllm/attention/ops/paged_attn.py
      in: PagedAttention.forward_decode
      calls_only: [value_cache.size, torch.empty_like, torch.empty, ops.paged_attention_v1, ops.paged_attention_v2]
  - say: this install has turned V2 decode back on. It is kept as the kernel `decode_site`, and competes with the built-in ones
    when:
      file: vllm/attention/ops/paged_attn.py
      in: PagedAttention.forward_decode
      calls_only: [value_cache.size, torch.empty_like, torch.empty, ops.paged_attention_v1, ops.paged_attention_v2]
    unless:
      file: vllm/attention/ops/paged_attn.py
      in: PagedAttention.forward_decode
      statement: use_v1 = True
