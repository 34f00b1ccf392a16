---
- name: The verdict is kept where the engine reads it
  hosts: inference
  gather_facts: false
  tasks:
    - name: The kernel was found right, and timed
      ansible.builtin.assert:
        that:
          - verdict.kernel == 'safe'
          - verdict.verdict == 'ok'
          - verdict.timings.long > 0
      vars:
        verdict: "{{ lookup('file', query('fileglob', bi100_state_dir ~ '/runtime/verdicts/*.json') | first) | from_json }}"
