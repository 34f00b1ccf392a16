---
- name: Upgrade the node
  block:
    - name: Go to the wanted release
      ansible.builtin.import_tasks: cycle.yml
      vars:
        __bi100_to: "{{ __bi100_target }}"
        __bi100_restart: "{{ __bi100_plan.plan.restart }}"

    - name: Soak the canary
      when: __bi100_wave.soak | default(0) > 0
      block:
        - name: Let it serve
          ansible.builtin.pause:
            seconds: "{{ __bi100_wave.soak | round(0, 'ceil') | int }}"

        - name: Smoke it again
          bi100.fleet.smoke:
            target: "{{ __bi100_target }}"

    - name: Keep the release as the last good one
      bi100.fleet.progress:
        step: done
        target: "{{ __bi100_target }}"
  rescue:
    - name: Recover
      ansible.builtin.include_tasks: recover.yml
