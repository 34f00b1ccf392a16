---
# For a node without vLLM or a server. The play names the `patch`.
- name: Check the patch on the node, and report
  ansible.builtin.include_role:
    name: "{{ item }}"
  loop: [bi100.fleet.patches, bi100.fleet.probe, bi100.fleet.report]
  vars:
    bi100_patches: ["{{ patch }}"]

- name: The report has the verdict and the path
  ansible.builtin.assert:
    that:
      - node.outcome == 'unchanged'
      - node.patches[patch].state == 'applied'
      - node.installs.vllm is undefined
      - node.checks[patch].passed
      - node.checks[patch].path == 'triton'
      - node.checks[patch].kernels | selectattr('family', 'eq', 'triton') | map(attribute='verdict') | unique == ['ok']
  vars:
    node: "{{ (lookup('file', bi100_report_dir ~ '/latest.json') | from_json).nodes[inventory_hostname] }}"
