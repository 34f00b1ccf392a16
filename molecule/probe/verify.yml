---
- name: The verdict is kept where the engine reads it
  hosts: inference
  gather_facts: false
  tasks:
    - name: The kernel was found right, and timed
      ansible.builtin.assert:
        that:
          - verdicts | map(attribute='kernel') | sort == ['decode_safe', 'safe']
          - verdict.verdict == 'ok'
          - verdict.timings.long > 0
      vars:
        verdicts: "{{ query('file', *query('fileglob', bi100_state_dir ~ '/runtime/verdicts/*.json')) | map('from_json') }}"
        verdict: "{{ verdicts | selectattr('kernel', 'eq', 'safe') | first }}"
