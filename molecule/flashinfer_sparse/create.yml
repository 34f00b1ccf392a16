---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml
  vars:
    lab_options: [--only, flashinfer-python, 0.6.18]
