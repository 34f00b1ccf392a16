---
- name: Use the vLLM patch roles one after the other
  hosts: inference
  gather_facts: false
  roles:
    - bi100.fleet.corex_compat
    - bi100.fleet.triton_prefill
    - bi100.fleet.attention_timers
