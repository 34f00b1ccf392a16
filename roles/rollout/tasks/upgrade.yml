---
- name: Upgrade the node
  vars:
    __bi100_reported: true # so a failed step leaves its cause to the report
  block:
    - name: Go to the wanted release
      ansible.builtin.import_tasks: cycle.yml

    - name: Soak the canary
      ansible.builtin.include_role:
        name: bi100.fleet.smoke
        tasks_from: soak
        rolespec_validate: false
      when: __bi100_wave.soak | default(0) > 0

    - name: Note that the node is done
      bi100.fleet._cycle:
        call: done
      register: __bi100_done
  rescue:
    - name: Recover
      ansible.builtin.include_tasks: recover.yml
  always:
    - name: Give the servers their usual weights again
      ansible.builtin.include_role:
        name: bi100.fleet.smoke
        tasks_from: usual_weights
        rolespec_validate: false
      when: __bi100_wave.soak | default(0) > 0
