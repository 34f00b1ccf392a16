---
- name: Check the cards and try the kernels
  tags: [bi100_probe]
  bi100.fleet.probe:
