---
- name: Show what site.yml would do
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  check_mode: true
  tasks:
    - name: Plan each node
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: plan

    - name: Schedule the waves
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: schedule

    - name: Report
      ansible.builtin.import_role:
        name: bi100.fleet.report
        rolespec_validate: false
