---
- name: Roll a Deployment to a baked image
  hosts: localhost
  gather_facts: false
  roles:
    - bi100.fleet.kubernetes
