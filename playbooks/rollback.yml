---
- name: Roll the fleet back, through the same waves
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: rollback
