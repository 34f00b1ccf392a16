---
- name: Read the usual weights
  bi100.fleet._soak:
    state: read
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ query('bi100.fleet.balancer_host') }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}

- name: Remember the usual weights on the node
  bi100.fleet._cycle:
    call: note_weights

- name: Lower the canary's weight
  bi100.fleet._soak:
    state: lowered
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ query('bi100.fleet.balancer_host') }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}
