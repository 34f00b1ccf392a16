---
- name: Make the node
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Install the engine
      ansible.builtin.command:
        argv: "{{ [ansible_playbook_python, '-m', 'make_node'] + lab_options | default([]) }}"
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      environment:
        PYTHONPATH: molecule/default
      changed_when: true

    - name: Find the node
      ansible.builtin.meta: refresh_inventory
