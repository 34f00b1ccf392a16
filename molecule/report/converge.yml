---
- name: Report on another role's work
  hosts: inference
  gather_facts: false
  roles:
    - bi100.fleet.attention_timers
    - bi100.fleet.report
