---
- name: See that no reload has put the node back
  bi100.fleet.balancer:
    state: held
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ __bi100_balancer_hosts }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}
  register: __bi100_held

- name: Wait for the requests that it let in # noqa: no-handler
  bi100.fleet.idle:
  when: __bi100_held is changed
