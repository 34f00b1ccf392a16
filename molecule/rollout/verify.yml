---
- name: The node serves its patches, and is free for the next rollout
  hosts: inference
  gather_facts: false
  vars:
    node: "{{ (lookup('file', bi100_report_dir ~ '/latest.json') | from_json).nodes.node1 }}"
  tasks:
    - name: Plan again
      bi100.fleet.plan_info:
      register: again

    - name: The second run only smoked it
      ansible.builtin.assert:
        that:
          - node.outcome == 'unchanged'
          - node.patches.prefill_dispatch.state == 'applied'
          - node.prefill.ranks[0].cached_calls.safe > 0
          - again.serving and not again.plan.pending and not again.lock
