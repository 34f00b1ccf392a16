---
- name: Take nodes out for maintenance, or bring them back through the gate
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: maintenance
