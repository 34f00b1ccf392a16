---
- name: Start both engines, and a serving container
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run engines.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/engines.py", up]
      environment:
        PYTHONPATH: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
