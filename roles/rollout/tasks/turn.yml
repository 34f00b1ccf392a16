---
- name: Choose the release whose turn it is
  bi100.fleet._rollout:
    decide: turn
    release: "{{ __bi100_turn }}"

- name: Start the release afresh, and judge it
  ansible.builtin.import_tasks: change.yml

- name: Keep the node out for the measuring
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: hold

- name: Measure the server
  bi100.fleet._measure:
    call: turn
