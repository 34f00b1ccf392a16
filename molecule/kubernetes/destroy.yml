---
- name: Remove the cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run cluster.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", "{{ playbook_dir }}/cluster.py", down]
      environment:
        PYTHONPATH: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
