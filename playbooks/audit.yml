---
- name: Audit the fleet, and change nothing
  hosts: inference
  serial: "{{ query('bi100.fleet.schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Look at each node # noqa: ignore-errors
      bi100.fleet.audit_info:
      ignore_errors: true # a node that can't be read is a finding

    - name: Report
      ansible.builtin.import_role:
        name: bi100.fleet.report
        rolespec_validate: false
      vars:
        __bi100_audit: true
