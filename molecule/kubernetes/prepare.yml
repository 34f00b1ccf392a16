---
- name: Refuse, plan, roll on a full node, and begin a rollout that is killed
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run trials.py
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, pytest, -xq, -p, "no:cacheprovider", "{{ playbook_dir }}/trials.py", -k, test_before]
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
