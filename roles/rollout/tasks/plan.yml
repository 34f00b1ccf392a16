---
# A refused node must not fail here: Ansible ends a run in which all hosts have failed, before any report.
- name: Look at the node, and change nothing
  ignore_errors: true # noqa: ignore-errors
  vars:
    __bi100_reported: true
  block:
    - name: Find the rollout to undo
      ansible.builtin.include_tasks: undo.yml
      when: query('bi100.fleet._schedule', 'chooses_rollout') | first

    - name: Plan the node
      bi100.fleet.plan_info:
        job: "{{ __bi100_job | default('rollout') }}"
      register: __bi100_plan

    - name: Ask the balancer
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: read

    - name: See whether a node that can't be reached is in maintenance
      bi100.fleet._rollout:
        decide: absence
      when: __bi100_plan.code | default('') == 'unreachable'
