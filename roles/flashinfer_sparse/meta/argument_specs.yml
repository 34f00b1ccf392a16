---
argument_specs:
  main:
    short_description: Speed up the planning of FlashInfer's variable block-sparse attention
    description:
      - Applies the patch C(flashinfer_kv_indices). With it, C(VariableBlockSparseAttentionWrapper.plan) turns a mask of
        blocks into token indices with one kernel, and doesn't copy them to the host.
      - It is for programs that call that class themselves. A fleet that serves only with vLLM doesn't need it.
    options:
      bi100_flashinfer_always_on:
        type: bool
        default: false
        description: >-
          Use the patch in every call of C(plan). Otherwise a program has to turn it on, with the context manager
          C(flashinfer_patch_enabled).
