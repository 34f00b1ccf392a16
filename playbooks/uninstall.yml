---
- name: Bring the nodes back to how they were found, and remove our state
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: uninstall
