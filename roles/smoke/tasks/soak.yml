---
- name: Soak it at each of its shares
  ansible.builtin.include_tasks: soak_stage.yml
  loop: "{{ range(__bi100_plan.soak_stages) | list }}"
  loop_control: {loop_var: __bi100_stage}

- name: Run the site's own query
  when: bi100_soak_tasks | default('') is truthy
  block:
    - name: Include it
      ansible.builtin.include_tasks: "{{ bi100_soak_tasks | realpath }}"

    - name: Note that it has passed
      bi100.fleet._cycle:
        call: check_lock
        passed: soak_tasks

- name: Smoke it again
  bi100.fleet._cycle:
    call: smoke
