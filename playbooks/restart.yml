---
- name: Restart the fleet in waves, on the release that each node has
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: restart
