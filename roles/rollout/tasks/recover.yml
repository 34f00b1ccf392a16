---
- name: Halt the run, and decide what becomes of the node
  bi100.fleet._rollout:
    decide: failure
    failure: "{{ ansible_failed_result }}"
  register: __bi100_failure

- name: Carry that out
  block:
    - name: Roll back
      ansible.builtin.include_tasks: cycle.yml
      when: __bi100_failure.remedy == 'roll_back'

    - name: Return a node whose server was never stopped
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: return
      when: __bi100_failure.remedy == 'return'

    - name: Take out a node that has nothing to go back to
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: drain
      when: __bi100_failure.remedy == 'withdraw'

    - name: Note that the node serves as before
      bi100.fleet._cycle:
        call: done
      register: __bi100_done
      when: __bi100_failure.remedy in ['roll_back', 'return']
  rescue:
    - name: Leave the node drained
      bi100.fleet._rollout:
        decide: failure
        failure: "{{ ansible_failed_result }}"
