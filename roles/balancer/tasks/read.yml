---
- name: Read the node's state in the balancer
  bi100.fleet.balancer:
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ __bi100_balancer_hosts }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}
