---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml

- name: Patch it, and start its server
  hosts: inference
  gather_facts: false
  roles:
    - bi100.fleet.triton_prefill
    - bi100.fleet.service
