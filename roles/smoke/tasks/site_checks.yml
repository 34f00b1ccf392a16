---
- name: Include the site's own checks
  ansible.builtin.include_tasks: "{{ bi100_gate_tasks | realpath }}"

- name: Note that they have passed
  bi100.fleet._cycle:
    call: check_lock
    passed: gate_tasks
