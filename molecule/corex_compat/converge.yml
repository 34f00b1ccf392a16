---
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.corex_compat
      vars:
        bi100_env_overrides:
          SITE_VARIABLE: two "quoted" words
