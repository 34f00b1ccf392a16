---
- name: Wind up
  ignore_errors: true # noqa: ignore-errors
  vars:
    __bi100_reported: true
  block:
    - name: See where a node that was changed stands in the balancer
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: read
      when: __bi100_done.arrived | default(false)

    - name: Look at the node once more, and give up the lock
      bi100.fleet._cycle:
        call: finish

- name: Report
  ansible.builtin.import_role:
    name: bi100.fleet.report
    rolespec_validate: false
