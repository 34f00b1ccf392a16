---
- name: Ask it what users ask
  bi100.fleet.smoke:
    gate: true
    target: "{{ __bi100_to }}"

- name: Run the site's own checks
  when: bi100_gate_tasks | default('') is truthy and (__bi100_to == 'inventory' or __bi100_job | default('') == 'restart')
  block:
    - name: Include them
      ansible.builtin.include_tasks: "{{ bi100_gate_tasks | realpath }}"

    - name: Note that they have passed
      bi100.fleet.site_check:
        passed: gate_tasks

- name: Give the canary its first share of the traffic
  bi100.fleet.soak:
    state: lowered
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_door }}"
  loop: "{{ query('bi100.fleet.balancer_host') }}"
  loop_control: {loop_var: __bi100_door, index_var: __bi100_instance}
  when:
    - __bi100_wave.soak | default(0) > 0
    - bi100_canary_weights | default([]) is truthy
    - __bi100_to != 'last_good'
