---
- name: Find where the node stands
  ansible.builtin.import_tasks: read.yml

- name: Remember that on the node
  bi100.fleet.progress:
    step: drain

- name: Drain the node in the balancer
  bi100.fleet.balancer:
    state: drained
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_door }}"
  loop: "{{ __bi100_balancer_hosts }}"
  loop_control: {loop_var: __bi100_door, index_var: __bi100_instance}
  register: __bi100_drained

- name: Drain the node in the site's own balancer
  ansible.builtin.include_tasks: "{{ bi100_drain_tasks | expanduser | expandvars | realpath }}"
  when: bi100_drain_tasks | default('') is truthy

- name: Keep it out, since those tasks may have reloaded a balancer
  ansible.builtin.import_tasks: hold.yml
  when: bi100_drain_tasks | default('') is truthy

- name: Wait for the server's requests to end
  bi100.fleet.idle:
    spent: "{{ __bi100_drains | map(attribute='seconds') | max | default(0) }}"
    connections: "{{ __bi100_drains is falsy or __bi100_drains | rejectattr('sees_all') is truthy or bi100_drain_tasks | default('') is truthy }}"
    drained: "{{ __bi100_drains is truthy or bi100_drain_tasks | default('') is truthy }}"
  vars:
    __bi100_drains: "{{ __bi100_drained.results | default([]) }}"
