---
- name: Patch the container through its host
  ansible.builtin.import_playbook: bi100.fleet.site
