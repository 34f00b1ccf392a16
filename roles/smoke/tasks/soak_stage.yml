---
- name: Judge the canary on live traffic
  bi100.fleet._soak:
    state: watched
    stage: "{{ __bi100_stage }}"
    instance: "{{ __bi100_instance }}"
  delegate_to: "{{ __bi100_balancer_host }}"
  loop: "{{ query('bi100.fleet.balancer_host') or [inventory_hostname] }}"
  loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}

- name: See that the run still has its lock
  bi100.fleet._cycle:
    call: check_lock
