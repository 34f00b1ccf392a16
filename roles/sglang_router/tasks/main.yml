---
- name: Patch SGLang
  tags: [bi100_sglang_router, bi100_patches]
  bi100.fleet.patches:
    family: sglang_router
