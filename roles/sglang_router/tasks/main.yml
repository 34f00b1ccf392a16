---
- name: Patch SGLang
  bi100.fleet.patches:
    family: sglang_router
