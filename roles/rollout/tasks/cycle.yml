---
- name: Take the node out of the balancer
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: drain

- name: Ask the canary's old server a sample of bi100_workload
  bi100.fleet._measure:
    call: old_server
  when: __bi100_node.replays

- name: Change to the release, and judge it
  ansible.builtin.import_tasks: change.yml
  when: not __bi100_node.turns

- name: Measure the last good release and the candidate in turn
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ __bi100_node.turns }}"
  loop_control: {loop_var: __bi100_turn}

- name: Return the node to the balancer
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: return
  when: not __bi100_node.ends_stopped
