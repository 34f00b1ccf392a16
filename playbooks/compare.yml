---
- name: Measure one node's release against the inventory's, and leave the node as it was
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: compare
