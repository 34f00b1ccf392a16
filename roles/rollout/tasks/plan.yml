---
# A refused node must not fail here: Ansible ends a run in which all hosts have failed, before any report.
- name: Look at the node, and change nothing
  ignore_errors: true # noqa: ignore-errors
  block:
    - name: Recall which rollout changed the node last
      bi100.fleet.node_info:
      when: __bi100_target == 'rollback' and not __bi100_job

    - name: Choose the rollout to undo # noqa: run-once[task]
      bi100.fleet.rollout:
        decide: undo
      run_once: true
      when: __bi100_target == 'rollback' and not __bi100_job

    - name: Plan the node
      bi100.fleet.plan_info:
        target: "{{ __bi100_target }}"
        job: "{{ __bi100_job }}"
      register: __bi100_plan

    - name: Ask the balancer
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: read
