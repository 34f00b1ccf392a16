---
- name: Read the node's state in the balancer
  bi100.fleet.balancer:
  delegate_to: "{{ __bi100_balancer_hosts | first | default(inventory_hostname) }}"
  when: __bi100_balancer_hosts is truthy
