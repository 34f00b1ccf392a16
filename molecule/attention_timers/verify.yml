---
- name: The timers run in a real server
  hosts: inference
  gather_facts: false
  tasks:
    - name: Start the server
      bi100.fleet.service:

    - name: Send it a request
      bi100.fleet.smoke:
      register: smoked

    - name: Each of the model's two layers timed its cache write and its prefill
      ansible.builtin.assert:
        that:
          - smoked.smoke.timers['xformers.kv_write'].count == 2
          - smoked.smoke.timers['xformers.dense_prefill'].count == 2
