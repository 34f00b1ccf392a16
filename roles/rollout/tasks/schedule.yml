---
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
