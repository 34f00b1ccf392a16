---
- name: Start a cluster with a Deployment that serves
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run cluster.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/cluster.py", up]
      environment:
        PYTHONPATH: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
