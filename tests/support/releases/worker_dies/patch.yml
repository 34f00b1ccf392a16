description: rank 1 is killed in its first decode
package: vllm
edits:
  - file: vllm/attention/ops/paged_attn.py
    in: PagedAttention.forward_decode
    prepend: |
      if torch.distributed.get_rank() == 1:
          __import__("os").kill(__import__("os").getpid(), 9)
