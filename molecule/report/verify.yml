---
- name: Each run left its report
  hosts: inference
  gather_facts: false
  vars:
    kept: "{{ query('fileglob', bi100_report_dir ~ '/2*.json') | sort }}"
    reports: "{{ query('file', *kept) | map('from_json') | sort(attribute='started') }}"
    latest: "{{ lookup('file', bi100_report_dir ~ '/latest.json') | from_json }}"
  tasks:
    - name: The last three are those of check, converge and idempotence
      ansible.builtin.assert:
        that:
          - reports[-3:] | map(attribute='nodes.node1.outcome') == ['not_reached', 'upgraded', 'unchanged']
          - latest == reports[-1]
          - latest.nodes.node1.patches.attention_timers.state == 'applied'
          - latest.nodes.node1.generation in lookup('file', bi100_report_dir ~ '/' ~ latest.run ~ '.html')
