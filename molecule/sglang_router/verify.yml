---
- name: The patch proves itself on the node
  hosts: inference
  gather_facts: false
  vars:
    patch: router_live
  tasks:
    - name: Run its check
      ansible.builtin.import_tasks: ../default/tasks/verify_check.yml
