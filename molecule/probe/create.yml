---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml

- name: Give it kernels to probe
  hosts: inference
  gather_facts: false
  roles:
    - bi100.fleet.triton_prefill
