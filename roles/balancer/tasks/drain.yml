---
- name: Find where the node stands
  ansible.builtin.import_tasks: read.yml

- name: Take it out
  ansible.builtin.import_tasks: take_out.yml

- name: Do that again if the balancer had changed since it was read
  ansible.builtin.include_tasks: take_out.yml
  when: __bi100_drained.results | default([]) | selectattr('stale', 'defined') | list is truthy

- name: Drain the node with bi100_drain_tasks
  ansible.builtin.include_tasks: "{{ bi100_drain_tasks | expanduser | expandvars | realpath }}"
  when: bi100_drain_tasks | default('') is truthy

- name: Keep it out, since those tasks may have reloaded a balancer
  ansible.builtin.import_tasks: hold.yml
  when: bi100_drain_tasks | default('') is truthy

- name: Wait for the server's requests to end
  bi100.fleet._cycle:
    call: quiesce
