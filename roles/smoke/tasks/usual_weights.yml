---
- name: Give back the usual weights
  ignore_errors: true # noqa: ignore-errors
  block:
    - name: Set the usual weights
      bi100.fleet._soak:
        state: restored
        instance: "{{ __bi100_instance }}"
      delegate_to: "{{ __bi100_balancer_host }}"
      loop: "{{ query('bi100.fleet.balancer_host') }}"
      loop_control: {loop_var: __bi100_balancer_host, index_var: __bi100_instance}

    - name: Forget the usual weights on the node
      bi100.fleet._cycle:
        call: note_weights
