---
- name: Bring the files to the selected patches
  bi100.fleet.patches:
