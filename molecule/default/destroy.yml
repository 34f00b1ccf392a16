---
- name: Remove the node
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Stop what runs for it, and remove its files
      ansible.builtin.command:
        argv: ["{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}/scripts/lab", down]
      environment:
        BI100_LAB_PYTHON: "{{ ansible_playbook_python }}"
      changed_when: true
