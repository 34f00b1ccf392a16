---
# The hosts fail first, so that nothing of Ansible's follows the report but its recap.
- name: End the run
  block:
    - name: List the hosts that need attention # noqa: run-once[task]
      bi100.fleet._rollout:
        decide: ending
        audit: "{{ __bi100_audit | default(false) }}"
      run_once: true
      register: __bi100_ending

    - name: Fail the hosts that need attention
      ansible.builtin.fail:
        msg: The run didn't end well here. The report below gives the cause.
      when: inventory_hostname in __bi100_ending.failing
      vars:
        __bi100_in_the_table: true # so the callback `brief` needn't show it
  always:
    - name: Write the report # noqa: run-once[task]
      bi100.fleet.report:
        audit: "{{ __bi100_audit | default(false) }}"
      run_once: true
