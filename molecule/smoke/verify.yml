---
- name: The smoke tells the path that serves from the one that doesn't
  hosts: inference
  gather_facts: false
  tasks:
    - name: Demand Triton
      bi100.fleet.smoke:
        settings:
          expect_path: triton
      register: smoked
      ignore_errors: true

    - name: It failed, on the evidence of requests that read the paged cache
      ansible.builtin.assert:
        that:
          - smoked is failed
          - "'the path is fallback' in smoked.msg"
          - smoked.prefill.ranks[0].cached_calls.safe > 0
