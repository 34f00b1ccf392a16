---
- name: Plan the whole fleet
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Plan each node
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: plan

    - name: Schedule the waves
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: schedule

- name: Roll in waves
  hosts: "{{ query('bi100.fleet._schedule', 'hosts') }}"
  serial: "{{ query('bi100.fleet._schedule', 'serial') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Upgrade one wave
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: wave

- name: Report
  hosts: inference
  strategy: linear
  gather_facts: false
  tasks:
    - name: Finish the rollout
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: finish
