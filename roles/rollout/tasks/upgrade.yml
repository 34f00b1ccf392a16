---
- name: Upgrade the node
  block:
    - name: Go to the wanted release
      ansible.builtin.import_tasks: cycle.yml
      vars:
        __bi100_to: "{{ __bi100_target }}"
        __bi100_restart: "{{ __bi100_plan.plan.restart }}"

    - name: Soak the canary
      ansible.builtin.import_role:
        name: bi100.fleet.smoke
        tasks_from: soak
      when: __bi100_wave.soak | default(0) > 0

    - name: Keep the release as the last good one
      bi100.fleet.progress:
        step: done
        target: "{{ __bi100_target }}"
  rescue:
    - name: Recover
      ansible.builtin.include_tasks: recover.yml
  always:
    - name: Give the servers their usual weights again
      bi100.fleet.soak:
        state: restored
        instance: "{{ __bi100_instance }}"
      delegate_to: "{{ __bi100_door }}"
      loop: "{{ query('bi100.fleet.balancer_host') }}"
      loop_control: {loop_var: __bi100_door, index_var: __bi100_instance}
      when: bi100_haproxy_socket | default('') is truthy
      ignore_errors: true # noqa: ignore-errors
