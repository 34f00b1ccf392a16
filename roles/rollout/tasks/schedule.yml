---
- name: Look at the nodes outside --limit # noqa: run-once[task]
  run_once: true
  when: groups.inference | difference(ansible_play_hosts_all) is truthy
  block:
    - name: List the nodes outside --limit that the run must know of
      bi100.fleet._rollout:
        decide: outside
      register: __bi100_outside

    - name: See whether those nodes serve, and what changed them last # noqa: ignore-errors
      bi100.fleet.node_info:
        host: "{{ item }}"
      delegate_to: "{{ item }}"
      loop: "{{ __bi100_outside.hosts | default([]) }}"
      ignore_errors: true # one that can't be seen doesn't count

- name: Divide the nodes that need a change into waves # noqa: run-once[task]
  bi100.fleet._rollout:
    decide: waves
  run_once: true
  register: __bi100_schedule

# A failure here halts the run, which still has a report to write.
- name: Begin
  when: __bi100_schedule.go
  ignore_errors: true # noqa: ignore-errors
  vars:
    __bi100_reported: true
  block:
    - name: Take the rollout lock
      bi100.fleet._cycle:
        call: lock

    - name: Undo the weights of a soak that was cut off
      ansible.builtin.include_role:
        name: bi100.fleet.smoke
        tasks_from: usual_weights
        rolespec_validate: false
      when: __bi100_plan.usual_weights | default({}) is truthy
