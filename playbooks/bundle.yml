---
- name: Pack each node's logs and state, and change nothing
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Write the node's bundle
      bi100.fleet.bundle:
