---
- name: Judge it on live traffic
  bi100.fleet.soak:
    state: watched
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_door }}"
  loop: "{{ query('bi100.fleet.balancer_host') or [inventory_hostname] }}"
  loop_control: {loop_var: __bi100_door, index_var: __bi100_instance}

- name: Run the site's own query
  when: bi100_soak_tasks | default('') is truthy
  block:
    - name: Include it
      ansible.builtin.include_tasks: "{{ bi100_soak_tasks | realpath }}"

    - name: Note that it has passed
      bi100.fleet.site_check:
        passed: soak_tasks

- name: Smoke it again
  bi100.fleet.smoke:
    target: "{{ __bi100_target }}"
