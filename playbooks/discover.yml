---
- name: Find the servers that run, and write their inventory
  hosts: all
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Discover
      ansible.builtin.import_role:
        name: bi100.fleet.discover
        rolespec_validate: false
