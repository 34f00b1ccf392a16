---
- name: A drained node gets no traffic until it is returned
  hosts: inference
  gather_facts: false
  module_defaults:
    ansible.builtin.uri:
      url: http://127.0.0.1/v1/models
      unix_socket: "{{ lab_folder }}/front"
      use_proxy: false
  tasks:
    - name: HAProxy has no server to ask
      ansible.builtin.uri:
        status_code: 503

    - name: Return the node
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
      vars:
        bi100_haproxy_socket: "{{ lab_folder }}/admin"

    - name: The node answers through HAProxy
      ansible.builtin.uri:
        status_code: 200
