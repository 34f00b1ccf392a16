---
- name: The patches take effect on import
  hosts: inference
  gather_facts: false
  tasks:
    - name: Import vLLM
      ansible.builtin.command:
        argv: ["{{ bi100_python }}", "-"]
        stdin: |
          import os, vllm
          from triton.runtime.jit import get_cuda_stream
          print(os.environ["SITE_VARIABLE"], get_cuda_stream())
      environment: "{{ bi100_env }}"
      changed_when: false
      register: imported

    - name: The variable is set, and Triton has the function that torch 2.1 needs
      ansible.builtin.assert:
        that: imported.stdout_lines[-1] == 'two "quoted" words 0'
