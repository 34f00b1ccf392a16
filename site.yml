---
- name: Patch the fleet, prove it, and report
  ansible.builtin.import_playbook: playbooks/site.yml
