---
- name: Turn one node's hand edits, or what a script changes, into patches
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Capture
      bi100.fleet.capture:
      register: __bi100_capture

    - name: Say what was captured
      ansible.builtin.debug:
        msg: "{{ [__bi100_capture.msg] + __bi100_capture.captured }}"
