---
- name: No role undid another
  hosts: inference
  gather_facts: false
  tasks:
    - name: Apply the whole default set in one transaction
      bi100.fleet.patches:
      register: whole

    - name: The roles had left those very files
      ansible.builtin.assert:
        that:
          - whole.generation != '0'
          - whole.files == []
