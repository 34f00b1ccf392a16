---
# A build context needs no engine. The scenario `containers` bakes images, and tests/containers builds a context.
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.bake
      vars:
        bi100_bake_base: localhost/site:base
        bi100_bake_context: "{{ lab_folder }}/context"
        bi100_bake_user: serve
        bi100_patches: [triton_tiles]
