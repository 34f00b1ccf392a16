---
- name: Count the nodes outside --limit towards the floor # noqa: run-once[task]
  run_once: true
  when: groups.inference | difference(ansible_play_hosts_all) is truthy
  block:
    - name: List those that no balancer shows
      bi100.fleet.rollout:
        decide: outside
      register: __bi100_outside

    - name: See whether they serve # noqa: ignore-errors
      bi100.fleet.node_info:
        host: "{{ item }}"
      delegate_to: "{{ item }}"
      loop: "{{ __bi100_outside.hosts | default([]) }}"
      ignore_errors: true # one that can't be seen doesn't count

- name: Divide the nodes that need a change into waves # noqa: run-once[task]
  bi100.fleet.rollout:
    decide: waves
  run_once: true
  register: __bi100_schedule

- name: Take the rollout lock
  bi100.fleet.progress:
    step: lock
    target: "{{ __bi100_target }}"
  when: __bi100_schedule.go
  register: __bi100_lock
  ignore_errors: true # it halts the run, which still has a report to write
