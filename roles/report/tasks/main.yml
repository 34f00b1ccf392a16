---
- name: Write the report # noqa: run-once[task]
  bi100.fleet.report:
    audit: "{{ __bi100_audit | default(false) }}"
  run_once: true
  register: __bi100_report

- name: Fail the hosts that need attention
  ansible.builtin.fail:
    msg: "{{ __bi100_report.failures[inventory_hostname] }}"
  when: inventory_hostname in __bi100_report.failures
  vars:
    __bi100_in_the_table: true # so the callback `brief` needn't show it again
