---
- name: Use the role alone
  hosts: inference
  serial: 1
  gather_facts: false
  roles:
    - role: bi100.fleet.rollout
