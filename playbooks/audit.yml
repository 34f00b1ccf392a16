---
- name: Audit the fleet, and change nothing
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  vars:
    __bi100_reported: true
  tasks:
    - name: Look at each node # noqa: ignore-errors
      bi100.fleet.audit_info:
      register: __bi100_audited
      ignore_errors: true # a node that can't be read is a finding

    - name: See whether one that can't be reached is in maintenance
      when: __bi100_audited.code | default('') == 'unreachable'
      ignore_errors: true # noqa: ignore-errors
      block:
        - name: Ask the balancer
          ansible.builtin.import_role:
            name: bi100.fleet.balancer
            tasks_from: read
            rolespec_validate: false

        - name: Weigh the note of its absence
          bi100.fleet._rollout:
            decide: absence

    - name: Report
      ansible.builtin.import_role:
        name: bi100.fleet.report
        rolespec_validate: false
      vars:
        __bi100_audit: true
