---
argument_specs:
  main:
    short_description: Speed up the planning of FlashInfer's variable block-sparse attention
    description:
      - Applies the patch C(flashinfer_kv_indices), which expands blocks into token indices with one kernel and keeps
        them off the host.
    options:
      bi100_flashinfer_always_on:
        type: bool
        default: false
        description: Use the fast expansion in every C(plan), and not only inside C(flashinfer_patch_enabled).
