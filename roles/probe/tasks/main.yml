---
- name: Check the cards and try the kernels
  bi100.fleet.probe:
