---
- name: Remove the containers and the engines
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run engines.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/engines.py", down]
      environment:
        PYTHONPATH: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
