---
- name: Make the node
  ansible.builtin.import_playbook: ../default/create.yml

- name: Keep a copy of the install as it was found
  hosts: inference
  gather_facts: false
  tasks:
    - name: Copy it
      ansible.builtin.command:
        argv: [cp, -a, "{{ lab_site }}", "{{ lab_folder }}/found"]
        creates: "{{ lab_folder }}/found"
