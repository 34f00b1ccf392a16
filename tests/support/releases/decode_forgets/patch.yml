description: decode sees only the first 128 tokens
package: vllm
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_decode
    prepend: seq_lens = seq_lens.clamp(max=128)
