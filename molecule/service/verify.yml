---
- name: The server serves, and stops on request
  hosts: inference
  gather_facts: false
  tasks:
    - name: It has loaded its model
      ansible.builtin.uri:
        url: http://127.0.0.1:{{ lab_port }}/v1/models
        use_proxy: false
      register: models
      failed_when: models.json.data[0].id != 'llm'

    - name: Stop it
      ansible.builtin.import_role:
        name: bi100.fleet.service
      vars:
        bi100_service_state: stopped

    - name: Its port is closed
      ansible.builtin.wait_for:
        port: "{{ lab_port }}"
        state: stopped
        timeout: 1
