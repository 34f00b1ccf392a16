---
format: 1
description: Expand variable-size blocks into token indices with one kernel, and keep them off the host
family: flashinfer_sparse
package: flashinfer
distribution: flashinfer-python
versions: ">=0.2.9,<=0.7.8"
stamp: flashinfer/sparse_stamp.json
check: flashinfer.sparse_check
files:
  - src: sparse_patch.py
    dest: flashinfer/sparse_patch.py
  - src: sparse_indices.py
    dest: flashinfer/sparse_indices.py
  - src: sparse_kernel.py
    dest: flashinfer/sparse_kernel.py
  - src: sparse_settings.py.j2
    dest: flashinfer/sparse_settings.py
  - src: sparse_check.py
    dest: flashinfer/sparse_check.py
  - src: bi100_verdicts.py
    dest: flashinfer/bi100_verdicts.py
edits:
  - file: flashinfer/sparse.py
    append: from . import sparse_patch
  - file: flashinfer/sparse.py
    in: VariableBlockSparseAttentionWrapper.plan
    calls: _block_mask_map_to_expanded_indices
    replace: |
      patched = sparse_patch.is_on()
      expand = sparse_patch.expand if patched else _block_mask_map_to_expanded_indices
      kv_indptr, kv_indices = expand(block_mask_map, block_col_sz)
  # Only the length of the host copy is ever read.
  - file: flashinfer/sparse.py
    in: VariableBlockSparseAttentionWrapper.plan
    assigns: kv_indices_host
    replace: kv_indices_host = kv_indices if patched else kv_indices.to("cpu", non_blocking=non_blocking)
