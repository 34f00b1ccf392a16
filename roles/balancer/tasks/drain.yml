---
- name: Find where the node stands
  ansible.builtin.import_tasks: read.yml

- name: Remember that on the node
  bi100.fleet.progress:
    step: drain

- name: Drain the node in HAProxy
  bi100.fleet.haproxy:
    state: drained
  delegate_to: "{{ bi100_haproxy_host }}"
  when: bi100_haproxy_socket | default('') is truthy
  register: __bi100_drained

- name: Drain the node in the site's own balancer
  ansible.builtin.include_tasks: "{{ bi100_drain_tasks | realpath }}"
  when: bi100_drain_tasks | default('') is truthy

- name: Wait for the server's requests to end
  bi100.fleet.idle:
    spent: "{{ __bi100_drained.seconds | default(0) }}"
