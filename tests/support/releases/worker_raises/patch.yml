description: rank 1 raises in its first decode, and the request hangs
package: vllm
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_decode
    prepend: |
      if torch.distributed.get_rank() == 1:
          raise RuntimeError("rank 1 is broken")
