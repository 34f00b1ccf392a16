---
- name: Wind up
  ignore_errors: true # noqa: ignore-errors
  block:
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
