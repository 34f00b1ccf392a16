---
- name: Include bi100_gate_tasks
  ansible.builtin.include_tasks: "{{ bi100_gate_tasks | realpath }}"

- name: Note that bi100_gate_tasks has passed
  bi100.fleet._cycle:
    call: check_lock
    passed: gate_tasks
