---
- name: Recall where the node stood
  bi100.fleet._cycle:
    call: begin_return
  register: __bi100_recalled

- name: Put the node back in the balancer
  bi100.fleet.balancer:
    state: restored
    to: "{{ __bi100_recalled.balancer_before }}"
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ __bi100_balancer_hosts }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}
  when: __bi100_recalled.balancer_before is truthy

- name: Put the node back with bi100_return_tasks
  ansible.builtin.include_tasks: "{{ bi100_return_tasks | expanduser | expandvars | realpath }}"
  when: bi100_return_tasks | default('') is truthy

- name: Note that the node is back
  bi100.fleet._cycle:
    call: end_return
