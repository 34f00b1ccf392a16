---
- name: Show the runs and the releases, and change nothing
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Read each node's releases # noqa: ignore-errors
      bi100.fleet.history_info:
      ignore_errors: true # the history names a node that can't be read

    - name: Show the history # noqa: run-once[task]
      bi100.fleet.history:
      run_once: true
