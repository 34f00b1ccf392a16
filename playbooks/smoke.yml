---
- name: Send the servers a few requests as they run
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Make the smoke test, and report whatever happens
      vars:
        __bi100_reported: true
      block:
        - name: Make the smoke test
          bi100.fleet.smoke:
      always:
        - name: Write the report # noqa: run-once[task]
          bi100.fleet.report:
          run_once: true
