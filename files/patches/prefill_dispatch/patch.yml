format: 1
description: Send PagedAttention.forward_prefix to a kernel that the probe has proven, or to a PyTorch fallback
family: triton_prefill
package: vllm
versions: "==0.6.3"
stamp: vllm/bi100_prefill/stamp.json
check: vllm.bi100_prefill.probe
files:
  - src: bi100_prefill
    dest: vllm/bi100_prefill
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_prefix
    allow_parameters:
      - query
      - key
      - value
      - kv_cache_dtype
      - key_cache
      - value_cache
      - block_tables
      - query_start_loc
      - seq_lens_tensor
      - context_lens
      - max_query_len
      - alibi_slopes
      - sliding_window
      - k_scale
      - v_scale
      - is_causal_decoder
  # Sites rewrite the method's body freely, so nothing in it is matched. It is kept whole, as the kernel `site`.
  - file: vllm/attention/ops/paged_attn.py
    append: |
      from vllm.bi100_prefill.dispatch import Dispatcher as _Bi100Dispatcher
      PagedAttention._bi100_forward_prefix = staticmethod(PagedAttention.forward_prefix)
      PagedAttention.forward_prefix = staticmethod(_Bi100Dispatcher().forward_prefix)
notes:
  - say: >-
      this install has a forward_prefix of its own. It is kept as the kernel `site`, and competes with the built-in
      ones unless bi100_prefill_kernels leaves it out
    unless:
      file: vllm/attention/ops/paged_attn.py
      in: PagedAttention.forward_prefix
      calls_only: [torch.empty_like, context_attention_fwd]
mends:
  - fault: every prefill dies with a NameError, because this build does not import its Triton kernel
    with: [chunked_prefill]
    when: &no_kernel
      - {file: vllm/triton_utils/importing.py, statement: HAS_TRITON = False}
      - {file: vllm/attention/ops/paged_attn.py, statement: "if HAS_TRITON:"}
      - {file: vllm/attention/ops/paged_attn.py, in: PagedAttention.forward_prefix, calls: context_attention_fwd}
      - file: vllm/attention/ops/paged_attn.py
        in: PagedAttention.forward_prefix
        calls_only: [torch.empty_like, context_attention_fwd]
    unless: &mended
      - {file: vllm/triton_utils/importing.py, statement: HAS_TRITON = True}
      - {file: vllm/attention/ops/paged_attn.py, assigns: PagedAttention.forward_prefix}
  - fault: >-
      the first request that hits the cache dies with a NameError, because this build does not import its Triton kernel
    with: [prefix_caching]
    when: *no_kernel
    unless: *mended
