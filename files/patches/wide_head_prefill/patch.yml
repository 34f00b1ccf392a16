format: 1
description: Compute causal prefills with heads wider than 128 in PyTorch, not in the vendor's dense kernel
family: triton_prefill
package: vllm
versions: "==0.6.3"
requires: [prefill_dispatch]
satisfied_if:
  file: vllm/attention/backends/xformers.py
  in: XFormersImpl._run_sdpa_fallback
files:
  - src: bi100_wide_head.py
    dest: vllm/bi100_wide_head.py
edits:
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl._run_memory_efficient_xformers_forward
    prepend: |
      if bi100_wide_head.applies(query, attn_type):
          return bi100_wide_head.attend(self, query, key, value, attn_metadata.seq_lens)
  - file: vllm/attention/backends/xformers.py
    append: import vllm.bi100_wide_head as bi100_wide_head
