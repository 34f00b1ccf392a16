---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml
  vars:
    lab_options: [--serving]

- name: Put HAProxy in front of it
  hosts: inference
  gather_facts: false
  tasks:
    - name: Configure HAProxy
      ansible.builtin.template:
        src: "{{ lookup('env', 'MOLECULE_SCENARIO_DIRECTORY') }}/haproxy.cfg.j2"
        dest: "{{ lab_folder }}/haproxy.cfg"
        mode: "0600"

    - name: Start HAProxy as one of the node's processes, which end with it
      ansible.builtin.command:
        argv: [/usr/sbin/haproxy, -D, -f, "{{ lab_folder }}/haproxy.cfg"]
        creates: "{{ lab_folder }}/admin"
      environment:
        BI100_LAB_NODE: "{{ lab_folder }}"
