---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml
  vars:
    lab_options: [--unknown]
