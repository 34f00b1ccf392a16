---
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.patches
