---
- name: Name the cluster and the image
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read what cluster.py wrote
      ansible.builtin.include_vars: "{{ lookup('env', 'BI100_LAB') }}/settings.json"

- name: Finish the rollout that was killed
  ansible.builtin.import_playbook: bi100.fleet.kubernetes
