---
- name: Wind up
  ignore_errors: true # noqa: ignore-errors
  block:
    - name: Find whether the run has changed the node
      bi100.fleet.rollout:
        decide: look
      register: __bi100_look
      when: __bi100_plan.plan.pending | default(false)

    - name: Look at the node once more
      when: __bi100_look.go | default(false)
      block:
        - name: See that it runs its release
          bi100.fleet.node_info:
            target: last_good

        - name: See where it stands in the balancer
          ansible.builtin.import_role:
            name: bi100.fleet.balancer
            tasks_from: read

    - name: Remove our state and units
      bi100.fleet.uninstall:
        target: "{{ __bi100_target }}"
      when: __bi100_job == 'uninstall'

    - name: Give up the rollout lock
      bi100.fleet.progress:
        step: unlock

    - name: Smoke a node that needed no change
      bi100.fleet.smoke:
        target: "{{ __bi100_target }}"
      when: __bi100_plan.plan is defined and not __bi100_plan.plan.pending

- name: Report
  ansible.builtin.import_role:
    name: bi100.fleet.report
    rolespec_validate: false
