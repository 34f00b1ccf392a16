---
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.balancer
      vars:
        bi100_haproxy_socket: "{{ lab_folder }}/admin"
        bi100_balancer_state: drained
