---
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.smoke
      vars:
        bi100_expect_path: fallback
