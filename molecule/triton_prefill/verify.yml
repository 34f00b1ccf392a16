---
- name: A prefill that reads the paged cache works
  hosts: inference
  gather_facts: false
  tasks:
    - name: Compare forward_prefix with dense attention
      ansible.builtin.command:
        argv: ["{{ bi100_python }}", "{{ playbook_dir }}/prefill_error.py"]
      environment: "{{ bi100_env }}"
      changed_when: false
      register: compared

    - name: They agree
      ansible.builtin.assert:
        that: compared.stdout_lines[-1] | float(1) < 0.0001
