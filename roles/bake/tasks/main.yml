---
- name: Bake the image
  bi100.fleet.bake:
