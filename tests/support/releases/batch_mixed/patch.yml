description: sequences that decode in one batch get each other's queries
package: vllm
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_decode
    prepend: query = query.roll(1, 0)
