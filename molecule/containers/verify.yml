---
- name: A container is patched through its host, and serves with its path recorded
  hosts: inference
  gather_facts: false
  vars:
    node: "{{ (lookup('file', bi100_report_dir ~ '/latest.json') | from_json).nodes[inventory_hostname] }}"
  tasks:
    - name: Plan again
      bi100.fleet.plan_info:
      register: again

    - name: Check the report
      ansible.builtin.assert:
        that:
          - node.outcome == 'upgraded'
          - node.patches.prefill_dispatch.state == 'applied'
          - node.prefill.path == 'fallback'
          - node.prefill.ranks[0].pid == 1
          - node.prefill.ranks[0].cached_calls.safe > 0
          - node.plan.notes | select('search', 'not durable') | list | length == 1
          - again.serving and not again.plan.pending
