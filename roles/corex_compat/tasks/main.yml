---
- name: Apply the CoreX compatibility patches
  bi100.fleet.patches:
    family: corex_compat
