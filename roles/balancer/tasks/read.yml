---
- name: Read the node's state in HAProxy
  bi100.fleet.haproxy:
  delegate_to: "{{ bi100_haproxy_host }}"
  when: bi100_haproxy_socket | default('') is truthy
