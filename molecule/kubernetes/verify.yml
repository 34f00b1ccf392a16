---
- name: Check the rollout, and then roll bad images under load
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run trials.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, pytest, -xq, -p, "no:cacheprovider", "{{ playbook_dir }}/trials.py", -k, test_after]
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
