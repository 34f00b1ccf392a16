---
- name: Find where the node stands
  ansible.builtin.import_tasks: read.yml

- name: Remember that on the node
  bi100.fleet.progress:
    step: drain

- name: Drain the node in the balancer
  bi100.fleet.balancer:
    state: drained
  delegate_to: "{{ __bi100_balancer_hosts | first | default(inventory_hostname) }}"
  when: __bi100_balancer_hosts is truthy
  register: __bi100_drained

- name: Drain the node in the site's own balancer
  ansible.builtin.include_tasks: "{{ bi100_drain_tasks | expanduser | expandvars | realpath }}"
  when: bi100_drain_tasks | default('') is truthy

- name: Wait for the server's requests to end
  bi100.fleet.idle:
    spent: "{{ __bi100_drained.seconds | default(0) }}"
    connections: "{{ __bi100_balancer_hosts is falsy or bi100_drain_tasks | default('') is truthy }}"
