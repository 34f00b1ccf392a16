---
- name: Take the node out of the balancer
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: drain

- name: Ask the old server for a baseline
  bi100.fleet.smoke:
    old_server: true
  when: __bi100_restart and (__bi100_to == 'inventory' or __bi100_job == 'restart')

- name: Keep it out for the stop
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: hold
  when: __bi100_restart

- name: Stop the server
  bi100.fleet.service:
    state: stopped
  when: __bi100_restart

- name: Patch
  bi100.fleet.patches:
    target: "{{ __bi100_to }}"

- name: Check the cards and try the kernels
  bi100.fleet.probe:
  when: __bi100_restart and __bi100_to == 'inventory'

- name: Keep it out for the start
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: hold
  when: __bi100_restart

- name: Start the server
  bi100.fleet.service:
    state: started
    target: "{{ __bi100_to }}"

- name: Keep it out for the gate
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: hold

- name: Judge it
  ansible.builtin.import_role:
    name: bi100.fleet.smoke
    tasks_from: gate

- name: Return the node to the balancer
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: return
