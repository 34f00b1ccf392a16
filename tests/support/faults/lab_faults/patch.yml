format: 1
description: Let a test make the real server misbehave
package: vllm
requires: [prefill_dispatch]
files:
  - src: lab_faults.py
    dest: vllm/lab_faults.py
edits:
  - file: vllm/attention/ops/paged_attn.py
    append: |
      from vllm import lab_faults
      PagedAttention.forward_prefix = staticmethod(lab_faults.in_prefill(PagedAttention.forward_prefix))
  - file: vllm/attention/ops/prefix_prefill.py
    append: |
      from vllm import lab_faults
      context_attention_fwd = lab_faults.in_triton(context_attention_fwd)
