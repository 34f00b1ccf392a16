---
- name: Bake the image
  tags: [bi100_bake]
  bi100.fleet.bake:
