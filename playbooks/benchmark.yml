---
- name: Measure the kernels on one node's own card
  hosts: inference
  serial: "{{ query('bi100.fleet.schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  vars:
    __bi100_direction: last_good # the node keeps its release, whatever the inventory now says
    __bi100_chore: benchmark
  tasks:
    - name: Plan the node
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: plan

    - name: See that it can be measured # noqa: ignore-errors
      bi100.fleet.benchmark:
        state: planned
      ignore_errors: true # the report names the cause

    - name: Check the floor, and take the lock
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: schedule

    - name: Measure
      when: __bi100_schedule.go and __bi100_lock is succeeded
      block:
        - name: Take the node out of the balancer
          ansible.builtin.import_role:
            name: bi100.fleet.balancer
            tasks_from: drain

        - name: Stop the server
          bi100.fleet.service:
            state: stopped

        - name: Time the kernels
          bi100.fleet.benchmark:
            target: last_good

        - name: Start the server, and put it back through the gate
          ansible.builtin.import_role:
            name: bi100.fleet.rollout
            tasks_from: cycle
            rolespec_validate: false
          vars:
            __bi100_to: last_good
            __bi100_restart: false

        - name: Note that the node serves as before
          bi100.fleet.progress:
            step: done
            target: last_good
      rescue:
        - name: Recover
          ansible.builtin.include_role:
            name: bi100.fleet.rollout
            tasks_from: recover
            rolespec_validate: false

    - name: Report
      ansible.builtin.import_role:
        name: bi100.fleet.rollout
        tasks_from: finish
