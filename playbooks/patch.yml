---
- name: Change files only
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Patch, and report whatever happens
      vars:
        __bi100_reported: true
      block:
        - name: Patch
          bi100.fleet.patches:
      always:
        - name: Write the report # noqa: run-once[task]
          bi100.fleet.report:
          run_once: true
