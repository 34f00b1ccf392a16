---
- name: Bring the files to the selected patches
  tags: [bi100_patches]
  bi100.fleet.patches:
