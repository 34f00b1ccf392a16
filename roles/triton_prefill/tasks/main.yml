- name: Apply the prefill patches
  tags: [bi100_triton_prefill, bi100_patches]
  bi100.fleet.patches:
    family: triton_prefill
