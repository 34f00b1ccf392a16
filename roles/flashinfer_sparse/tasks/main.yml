---
- name: Patch FlashInfer
  tags: [bi100_flashinfer_sparse, bi100_patches]
  bi100.fleet.patches:
    family: flashinfer_sparse
