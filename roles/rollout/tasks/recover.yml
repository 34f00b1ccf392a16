---
- name: Halt the run, and decide what becomes of the node
  bi100.fleet.rollout:
    decide: failure
    failure: "{{ ansible_failed_result }}"
  register: __bi100_failure

- name: Bring the node back
  block:
    - name: Roll back
      ansible.builtin.import_tasks: cycle.yml
      vars:
        __bi100_to: last_good
        __bi100_restart: true
      when: __bi100_failure.remedy == 'roll_back'

    - name: Return a node whose server was never stopped
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: return
      when: __bi100_failure.remedy == 'return'

    - name: Note that the node serves as before
      bi100.fleet.progress:
        step: done
        target: last_good
      when: __bi100_failure.remedy != 'leave'
  rescue:
    - name: Leave the node drained
      bi100.fleet.rollout:
        decide: failure
        failure: "{{ ansible_failed_result }}"
