format: 1
description: Copy and swap cache blocks by indexing, since ixformer lacks the two functions that the vendor's build calls
family: corex_compat
package: vllm
versions: "==0.6.3"
applies_if:
  file: vllm/_custom_ops.py
  statement: import ixformer.functions as ixf_F
# Sites have mended each of the two, either here or in its caller.
edits:
  - file: vllm/_custom_ops.py
    in: copy_blocks
    calls: ixf_F.copy_blocks
    replace: |
      sources, destinations = block_mapping.unbind(1)
      for cache in (*key_caches, *value_caches):
          cache[destinations] = cache[sources]
    when: &copies_by_missing_function
      - {file: vllm/_custom_ops.py, in: copy_blocks, calls: ixf_F.copy_blocks}
      - {file: vllm/attention/ops/paged_attn.py, in: PagedAttention.copy_blocks, text: .copy_blocks(}
  # A swap happens when the card is full, so it goes in pieces. ixformer's vllm_swap_blocks takes a dict, which can't
  # send one block to two places.
  - file: vllm/_custom_ops.py
    in: swap_blocks
    calls: ixf_F.swap_blocks
    replace: |
      for pairs in block_mapping.split(256):
          dst[pairs[:, 1]] = src[pairs[:, 0]].to(dst.device)
    when: &swaps_by_missing_function
      - {file: vllm/_custom_ops.py, in: swap_blocks, calls: ixf_F.swap_blocks}
      - {file: vllm/attention/ops/paged_attn.py, in: PagedAttention.swap_blocks, text: .swap_blocks(}
mends:
  - fault: the engine dies when it copies a cache block
    with: [several_sequences]
    when: *copies_by_missing_function
  - fault: the engine dies when it swaps a cache block
    with: [several_sequences]
    when: *swaps_by_missing_function
