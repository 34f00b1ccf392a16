---
- name: The context is whole
  hosts: inference
  gather_facts: false
  vars:
    lines: "{{ lookup('file', lab_folder ~ '/context/Dockerfile').splitlines() }}"
  tasks:
    - name: Its program imports with nothing but the standard library
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -S, -c, import bi100._patching.patcher]
      environment:
        PYTHONPATH: "{{ lab_folder }}/context/bi100-bake.pyz"
      changed_when: false

    - name: It starts from the base, names the patch, and ends as the base's user
      ansible.builtin.assert:
        that:
          - "'ARG BASE=localhost/site:base' in lines"
          - lines | select('match', 'USER') == ['USER 0', 'USER serve']
          - "'bi100.fleet.patches=\"triton_tiles\"' in lines[-1]"
