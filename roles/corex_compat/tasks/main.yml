---
- name: Apply the CoreX compatibility patches
  tags: [bi100_corex_compat, bi100_patches]
  bi100.fleet.patches:
    family: corex_compat
