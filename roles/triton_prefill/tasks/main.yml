- name: Apply the prefill patches
  bi100.fleet.patches:
    family: triton_prefill
