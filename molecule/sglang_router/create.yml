---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml
  vars:
    lab_options: [--only, sglang, 0.5.21]
