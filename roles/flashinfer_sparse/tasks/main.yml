---
- name: Patch FlashInfer
  bi100.fleet.patches:
    family: flashinfer_sparse
