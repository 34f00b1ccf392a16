---
- name: Soak the canary at each of its weights
  ansible.builtin.include_tasks: soak_stage.yml
  loop: "{{ range(__bi100_plan.soak_stages) | list }}"
  loop_control: {loop_var: __bi100_stage}

- name: Run bi100_soak_tasks
  when: bi100_soak_tasks | default('') is truthy
  block:
    - name: Include bi100_soak_tasks
      ansible.builtin.include_tasks: "{{ bi100_soak_tasks | realpath }}"

    - name: Note that bi100_soak_tasks has passed
      bi100.fleet._cycle:
        call: check_lock
        passed: soak_tasks

- name: Give the canary a smoke test
  bi100.fleet._cycle:
    call: smoke
