---
- name: Remember on the node where it stands
  bi100.fleet._cycle:
    call: note_drain
  register: __bi100_node

- name: Drain the node in the balancer
  bi100.fleet.balancer:
    state: drained
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ __bi100_balancer_hosts }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}
  register: __bi100_drained
